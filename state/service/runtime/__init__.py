"""How an instance shares its time and memory among requests."""
