"""Background work: task cleanup, blob events and the sweep. Also `check` and removal, which a caller starts."""
