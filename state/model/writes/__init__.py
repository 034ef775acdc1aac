"""The operations that a caller can ask for, and the rules that turn them into a key's next record."""
