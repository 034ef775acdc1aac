"""`taskstate verify`: uses a running app as a worker would, and says what does not work."""
