"""Who the app is to Azure, where a setting gives an endpoint and no key."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from azure.core.credentials_async import AsyncTokenCredential


class Identity:
    """The credentials that the clients share: one for each client id, made when the first client needs it."""

    def __init__(self, make: Callable[[str | None], AsyncTokenCredential]) -> None:
        self._make = make
        self._credentials: dict[str | None, AsyncTokenCredential] = {}

    def credential(self, client_id: str | None) -> AsyncTokenCredential:
        if client_id not in self._credentials:
            self._credentials[client_id] = self._make(client_id)
        return self._credentials[client_id]

    async def close(self) -> None:
        for credential in self._credentials.values():
            await credential.close()


def managed_identity(client_id: str | None) -> AsyncTokenCredential:
    """The user-assigned identity of that client id, or with None the system-assigned one."""
    from azure.identity.aio import ManagedIdentityCredential

    return ManagedIdentityCredential(client_id=client_id)


def signed_in_operator(_client_id: str | None) -> AsyncTokenCredential:
    """Whoever ran `az login`."""
    from azure.identity.aio import AzureCliCredential

    return AzureCliCredential()
