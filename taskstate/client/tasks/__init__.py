"""Tasks, their attempts, and locks."""
