"""Adapters for other frameworks: see docs/guides/. Each needs its framework, so none is imported here."""
