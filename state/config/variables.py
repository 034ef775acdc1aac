"""The names of the environment variables. They stand apart, so that indexing the Functions app needs no pydantic."""

from taskstate.protocol.deployment import SIGNING_KEYS as SIGNING_KEYS

COSMOS = "TASKSTATE_COSMOS"
BLOB = "TASKSTATE_BLOB"
STORES = "TASKSTATE_STORES"
EVENTS_ENDPOINT = "TASKSTATE_EVENTS_ENDPOINT"
EVENTS_KEY = "TASKSTATE_EVENTS_KEY"
ENTRA_TENANT = "TASKSTATE_ENTRA_TENANT_ID"
ENTRA_AUDIENCE = "TASKSTATE_ENTRA_AUDIENCE"
BODY_LIMIT = "TASKSTATE_BODY_LIMIT_BYTES"
MAX_WAITERS = "TASKSTATE_MAX_WAITERS"
PUBLIC_URL = "TASKSTATE_PUBLIC_URL"
MANAGED_IDENTITY = "TASKSTATE_MANAGED_IDENTITY"
CLIENT_ID = "AZURE_CLIENT_ID"


def cosmos_setting(account: str | None) -> tuple[str, str]:
    """The variables for an account's connection string and for its endpoint. `account` is None for the hub."""
    name = COSMOS if account is None else f"{COSMOS}_{account.upper()}"
    return name, f"{name}__accountEndpoint"


def blob_setting(account: str | None) -> tuple[str, str]:
    name = BLOB if account is None else f"{BLOB}_{account.upper()}"
    return name, f"{name}__serviceUri"
