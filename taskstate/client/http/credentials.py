"""The app's address, and the token that goes with each request."""

from __future__ import annotations

import base64
import inspect
import os
import time
from contextlib import suppress
from typing import Any, Protocol
from urllib.parse import urlsplit

import msgspec

from taskstate.client.runtime.runtimes import Runtime
from taskstate.protocol.errors import Misconfigured

API_PATH = "/api/v1"

_TOKEN_MARGIN_SECONDS = 300


class Credential(Protocol):
    """Any credential of azure-identity, blocking or async."""

    def get_token(self, *scopes: str) -> Any: ...


class Bindings(msgspec.Struct, frozen=True):
    """What one of the app's own tokens says that it is bound to. Only the app can tell whether that is true."""

    iss: str
    isolation: str | None = None
    task: str | None = None
    attempt: int = 0


class Bearer:
    def __init__(self, token: str | None, credential: Credential | None, audience: str | None) -> None:
        self.bindings: Bindings | None = None
        """None for a token that is not one of the app's own."""
        self._credential = credential
        self._expires = 0.0
        if credential is None:
            token = token or os.environ.get("TASKSTATE_TOKEN", "")
            self._token = token.strip() if isinstance(token, str) else ""
            if not self._token or not (self._token.isascii() and self._token.isprintable()):
                raise Misconfigured("There is no usable token. Set TASKSTATE_TOKEN, or pass token= or credential=.")
            self.bindings = _bindings(self._token)
        elif audience := audience or os.environ.get("TASKSTATE_ENTRA_AUDIENCE"):
            self._scope = f"{audience.removesuffix('/.default')}/.default"
        else:
            raise Misconfigured(
                "A credential needs the app's audience. Set TASKSTATE_ENTRA_AUDIENCE, or pass audience=."
            )

    @property
    def arguments(self) -> dict[str, Any]:
        """What another client takes to sign in as this one does."""
        if self._credential is None:
            return {"token": self._token}
        return {"credential": self._credential, "audience": self._scope}

    async def header(self, runtime: Runtime) -> str:
        credential = self._credential
        if credential is not None and self._expires - _TOKEN_MARGIN_SECONDS < time.time():
            issued = await runtime.offload(lambda: credential.get_token(self._scope))
            if inspect.isawaitable(issued):
                issued = await issued
            self._token, self._expires = issued.token, issued.expires_on
        return f"Bearer {self._token}"


def api_root(url: str | None) -> str:
    origin = str(url or os.environ.get("TASKSTATE_URL", "")).strip().rstrip("/").removesuffix(API_PATH)
    with suppress(ValueError):
        address = urlsplit(origin)
        plain = origin.isascii() and origin.isprintable() and not any(mark in origin for mark in " @?#")
        if plain and address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return address.geturl() + API_PATH
    raise Misconfigured(
        "Set TASKSTATE_URL, or pass url=, to the app's address: http:// or https://, the host, and no login or query. "
        "An example is https://name.azurewebsites.net."
    )


def _bindings(token: str) -> Bindings | None:
    with suppress(IndexError, ValueError):
        bindings = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), type=Bindings)
        return bindings if bindings.iss == "taskstate" else None
    return None
