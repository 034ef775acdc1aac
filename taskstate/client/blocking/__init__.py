"""The blocking client: the asynchronous one's methods, each run to its end on the calling thread."""
