"""What the hub stores about callers: tenants' claims and revoked tokens."""
