"""Every limit, in one place. They are the same on every backend."""

KIB = 1024
MIB = 1024 * KIB

KEY_BYTES = 512
BODY_BYTES = 32 * MIB
"""A request or response body, and so a blob that passes through the API."""
LOWEST_BODY_LIMIT = 64 * KIB
"""A deployment may lower its limit on a request's body to this."""
LOWEST_RESPONSE_LIMIT = MIB
"""The limit on a response follows the body limit down to this. The Functions host parses only requests."""
VALUE_BYTES = 31 * MIB
"""The largest value. It leaves room in a body for the entry's other fields."""
UPLOADED_VALUES_BYTES = 2 * BODY_BYTES
"""The uploaded values that one request names, all of which it has to check."""
INLINE_VALUE_BYTES = 64 * KIB
"""The largest value that is stored in its row. A larger value moves to a blob."""
OPTIONS_BODY_BYTES = 4 * MIB
"""A JSON body that carries no value. A full bulk call of the longest ids fits, however they are escaped."""

JSON_DEPTH = 128
NUMBER_DIGITS = 1000
EXPONENT_DIGITS = 4

TAG_COUNT = 32
TAG_BYTES = 4 * KIB
CONTENT_TYPE_LENGTH = 256
ETAG_LENGTH = 128
SECONDS = 2**31 - 1
"""The longest TTL or cleanup delay: 68 years."""
NEVER = -1
"""The TTL or delay that does not end."""

TRANSACTION_OPERATIONS = 100
COMMIT_BYTES = 1_000_000
"""The records of one commit as sent to Cosmos, whose Python SDK documents 1.2 MB for a batch."""
BULK_ITEMS = 1000
BULK_FILE_BYTES = LOWEST_BODY_LIMIT // 2
"""The largest file that the clients send in a bulk save. In Base64, and with its id and tags, it fits any body."""
BULK_FILES = 50
"""How many such files they send together. That many fit in one commit even with a receipt each."""
PAGE_ENTRIES = 1000
PAGE_EXAMINED = 2000
"""Records that one page may look at, matching or not."""

BLOB_BLOCKS = 50_000
"""Blob Storage's limit for one blob."""
COPY_IN_MEMORY_BYTES = MIB
"""The app copies a file of up to this size by reading and saving it, which takes fewer calls than a copy in blocks."""
HASHED_BYTES = 256 * MIB
"""The largest blob that a request or an event reads whole, to hash it. `check` reads any."""

OPEN_UPLOADS = 64
"""Direct uploads begun and not completed, per key."""
BLOBS_IN_GRACE = 100
"""Replaced blobs kept for their readers, per key. Older ones go early, so that a busy key stays writable."""
BLOB_NAMES = 1200
"""Pending and retired blobs on one record. Only blobs that cannot be deleted add up to so many."""
BLOB_NAMES_FOR_UPLOAD = 1000
"""The number of blob names at which a key takes no more direct uploads, which leaves room for other saves."""
DELETED_UPLOADS = 32
"""Names of deleted uploads that a record collects before they move to a row of their own."""

SUBTASKS = 100_000
"""Directly under one task."""
SUBTASK_LEVELS = 10
KEPT_ATTEMPTS = 20
"""How many attempts a task's history has, the newest included."""

TOKEN_READS = 16
"""The prefixes and references that a task's token may read beside its task. They have to fit in a header."""
TOKEN_CHAIN = 8
"""How many times a token may be minted from another."""
CONFIG_BYTES = MIB


def response_limit(body_limit: int) -> int:
    """The most content in a response. The app loads no larger value, and gives a URL for it instead."""
    return max(body_limit, LOWEST_RESPONSE_LIMIT)
