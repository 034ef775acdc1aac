"""The headers and limits of attempts, locks and repeated writes."""

ATTEMPT = "X-Attempt"
GUARD = "X-Guard"
"""`<attempt>@<task id>`: a write to any target is refused once that attempt is superseded or canceled."""
LOCK = "X-Lock"
FENCE = "X-Fence"
RESTORING = "X-Restoring"
"""`true`: the write is an import's, and leaves its task's `lastActivity` as it is."""
IDEMPOTENCY_KEY = "Idempotency-Key"
WRITE_ID = "X-Write-Id"
WRITE_AGE = "X-Write-Age"
"""The seconds since the first send. Beside an Idempotency-Key, it also says that the key was made up for one call."""

ATTEMPT_LEASE_SECONDS = 60
LOCK_LEASE_SECONDS = 30
SHORTEST_LEASE_SECONDS = 1
LONGEST_LEASE_SECONDS = 24 * 3600

HOSTED_WAIT_SECONDS = 20
"""The longest wait under the Functions host, which never says that a caller has left. The clients ask for no more."""

WORKER_LENGTH = 200
MESSAGE_LENGTH = 1000
"""The most characters in a progress message, and in a failure's reason."""
IDEMPOTENCY_KEY_LENGTH = 255
