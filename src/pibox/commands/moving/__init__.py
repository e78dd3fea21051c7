"""`setup --from`: moves the user in from a pi that was set up by hand."""
