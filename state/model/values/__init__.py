"""Computations on the JSON text of values: arithmetic and filters."""
