"""Reading, writing and listing a store's entries and locks."""
