"""Reading databases and lists of files."""
