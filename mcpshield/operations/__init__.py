"""What the commands do, as plain functions that any program can call."""
