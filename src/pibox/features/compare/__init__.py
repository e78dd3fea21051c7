"""`compare`: runs the same tasks with the present set-up and with a changed one."""
