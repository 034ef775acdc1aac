"""Export and import. They use the public API alone, so they work between any two servers."""
