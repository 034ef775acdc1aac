"""Computations on the JSON text of values: merges, arithmetic and filters."""
