"""What is mounted inside the workspace: git's folders, private folders and hidden paths."""
