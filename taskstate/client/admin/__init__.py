"""The methods that operators use: for tenants, for removing data, and for restoring it."""
