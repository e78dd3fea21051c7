"""What runs on a target: vendoring and converge. Python 3.9 and its standard library only."""
