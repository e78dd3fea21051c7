"""An unattended task: the part of `pibox run` that works inside the run's box and its helpers."""
