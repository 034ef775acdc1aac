"""Sending requests: the session, its retries, and the two HTTP libraries under it."""
