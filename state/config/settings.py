"""The TASKSTATE_* settings. Names are matched in any letter case, as the Functions host matches them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from state.config import variables
from state.config.validation import validated
from state.config.variables import blob_setting, cosmos_setting
from taskstate.protocol import limits
from taskstate.protocol.errors import Misconfigured, quoted

SHORTEST_KEY = 32

_PREFIX = "TASKSTATE_"
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Connection:
    """A connection string, or an endpoint to reach with the managed identity."""

    setting: str
    string: str | None = field(default=None, repr=False)
    endpoint: str | None = None
    client_id: str | None = None
    """The user-assigned identity to reach the endpoint with, or None for the system-assigned one."""


@dataclass(frozen=True)
class Entra:
    tenant_id: str
    audience: str
    authority: str


def is_emulator(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def _resolved(value: str) -> str:
    """The platform hands over a Key Vault reference that it could not resolve as it is, and that text is no secret."""
    if value.lower().startswith("@microsoft.keyvault("):
        raise ValueError("it is a Key Vault reference that did not resolve. Check the app's role there.")
    return value


_Text = Annotated[str, AfterValidator(_resolved)]


class Settings(BaseModel):
    """Each field is the variable of its name in capitals, after TASKSTATE_."""

    model_config = ConfigDict(frozen=True, alias_generator=lambda name: _PREFIX + name.upper())

    stores: _Text | None = None
    # A user-delegation SAS lasts seven days at most, and its key is fetched a day at a time.
    upload_window_seconds: float = Field(default=3600, ge=1, le=5 * _DAY_SECONDS)
    blob_grace_seconds: float = Field(default=900, ge=0, le=7 * _DAY_SECONDS)
    sweep_seconds: float = Field(default=5, ge=0.01, le=_DAY_SECONDS)
    body_limit_bytes: int = Field(default=limits.BODY_BYTES, ge=limits.LOWEST_BODY_LIMIT, le=limits.BODY_BYTES)
    max_waiters: int | None = Field(default=None, ge=0, le=1_000_000)
    stall_seconds: float = Field(default=30, ge=1, le=3600)
    reserve_bytes: int | None = Field(default=None, ge=limits.MIB, le=2**40)
    public_url: str | None = None
    managed_identity: bool = False
    """Whether `serve` and `check` use one in place of the Azure CLI's login. The Functions app always does."""
    events_endpoint: _Text | None = None
    events_key: _Text | None = Field(default=None, repr=False)
    entra_tenant_id: _Text | None = None
    entra_audience: _Text | None = None
    entra_authority: _Text = "https://login.microsoftonline.com"
    secrets: dict[str, str] = Field(default={}, alias="secrets", repr=False)
    """The connections, their client ids and the signing keys, by variable.

    Each is checked when it is used, so that one which is unusable stops only the store or the route that needs it.
    """

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """Raises `Misconfigured`. A variable that is blank counts as unset."""
        given = {name.upper(): value.strip() for name, value in environment.items() if value.strip()}
        secret_names = (variables.COSMOS, variables.BLOB, variables.CLIENT_ID, variables.SIGNING_KEYS)
        secrets = {name: value for name, value in given.items() if name.startswith(secret_names)}
        return validated(cls, given | {"secrets": secrets})

    @field_validator("public_url")
    @classmethod
    def _plain_address(cls, text: str) -> str:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", text, re.ASCII | re.IGNORECASE):
            raise ValueError(
                "the public URL (--public-url) is an address such as https://state.example.com, "
                "perhaps with a port and a path, and with no user name or query."
            )
        return text.rstrip("/").removesuffix("/api/v1")

    @field_validator("entra_tenant_id")
    @classmethod
    def _guid(cls, text: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text.lower()):
            raise ValueError(f"it must be the directory's id, a GUID; it is {quoted(text)}.")
        return text.lower()

    @model_validator(mode="after")
    def _whole_entra(self) -> Self:
        if (self.entra_tenant_id is None) != (self.entra_audience is None):
            raise ValueError(f"Set both {variables.ENTRA_TENANT} and {variables.ENTRA_AUDIENCE}, or neither.")
        return self

    @property
    def entra(self) -> Entra | None:
        if self.entra_tenant_id is None or self.entra_audience is None:
            return None
        return Entra(self.entra_tenant_id, self.entra_audience, self.entra_authority.rstrip("/"))

    @property
    def names_azure(self) -> bool:
        return any(self._secret(name) for name in (*cosmos_setting(None), *blob_setting(None)))

    @property
    def signing_keys(self) -> list[str]:
        """The first key signs, and all of them verify."""
        return parse_signing_keys(self._secret(variables.SIGNING_KEYS) or "", variables.SIGNING_KEYS)

    @property
    def client_id(self) -> str | None:
        """The user-assigned identity for whatever names none of its own."""
        return self._secret(variables.CLIENT_ID)

    def cosmos(self, account: str | None) -> Connection:
        return self._connection(*cosmos_setting(account))

    def blob(self, account: str | None) -> Connection:
        return self._connection(*blob_setting(account))

    def _connection(self, string_name: str, endpoint_name: str) -> Connection:
        if string := self._secret(string_name):
            return Connection(string_name, string=string)
        if endpoint := self._secret(endpoint_name):
            # The host reads the same setting for its change-feed trigger.
            client_id = self._secret(f"{string_name}__clientId") or self.client_id
            return Connection(endpoint_name, endpoint=endpoint, client_id=client_id)
        raise Misconfigured(f"Set {string_name} to a connection string, or {endpoint_name} for a managed identity.")

    def _secret(self, name: str) -> str | None:
        try:
            return _resolved(self.secrets.get(name.upper(), "")) or None
        except ValueError as error:
            raise Misconfigured(f"{name}: {error}") from None


def parse_signing_keys(text: str, source: str) -> list[str]:
    keys = text.replace(",", " ").split()
    if any(len(key) < SHORTEST_KEY for key in keys):
        raise Misconfigured(f"Each key in {source} needs at least {SHORTEST_KEY} characters; commas separate keys.")
    return keys
