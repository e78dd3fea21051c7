"""An install with no container: the same vendoring and the same converge, in a folder of the user's."""
