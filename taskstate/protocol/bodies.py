"""How bodies pass the Functions host, and how values that are too large for a body go around it."""

PREFIX = b"\x1e"
"""The byte that may stand before a body.

The Functions host parses every body that begins and ends as a JSON object does, into a tree many times its size. With
this byte in front, it does not. A JSON text after it is a sequence of one, in the sense of RFC 7464.
"""
PREFIXED_JSON = "application/json-seq"

PREFER = "Prefer"
VALUE_URL = "value-url"
"""The preference (RFC 7240) of a caller who takes a `valueUrl` in place of a value that is too large for a response."""

PREPARED = "X-Prepared"
"""What the caller has done for the operations whose values the app does not load, with commas between them.

Each is `<operation index>:<etag that it read>`, and for a merge also `:<upload id>:<size>:<sha256>` of the result.
It is a header so that the body, and with it the request's fingerprint, is the same whoever does the merge.
"""
