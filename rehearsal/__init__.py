"""The whole Azure path on loopback, as `scripts/rehearse` runs it. docs/internals/testing.md lists its stand-ins."""
