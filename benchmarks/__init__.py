"""`./dev bench`: pibox beside its floors and peers, in one run."""
