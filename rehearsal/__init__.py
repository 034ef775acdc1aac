"""The whole Azure path on loopback, as `scripts/rehearse` runs it. docs/rehearsal.md says which parts are stand-ins."""
