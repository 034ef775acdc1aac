"""Microsoft Entra ID access tokens, as an alternative to the app's own. App roles become scopes."""

from __future__ import annotations

import asyncio
import logging

import aiohttp
import jwt
import msgspec
from msgspec import Struct

from state.api.auth.tokens import ANY_ISOLATION, Grant
from state.config.settings import Entra
from state.model import times
from state.ports import Clock
from state.telemetry import log
from taskstate.client.http.transport import proxy_for, tls_context
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import Forbidden, InvalidKey, Unauthorized, Unavailable
from taskstate.protocol.keys import normal_segment, segments_of

ALGORITHM = "RS256"

_ISOLATION_ROLE = "isolation:"
_KEYS_FRESH = times.HOUR
_KEYS_USABLE = times.DAY
"""The directory's keys are used for longer than they are fresh, so that they outlast an outage of the directory."""
_BETWEEN_FETCHES = 30 * times.SECOND
"""The least time between fetches of the keys, so that tokens with made-up key ids cannot cause many requests."""


class _Claims(Struct):
    """The JWT claims that the app reads: `oid` is the identity, `tid` its directory, and `uti` the token's own id."""

    oid: str
    tid: str
    exp: int
    nbf: int = 0
    uti: str = ""
    roles: list[str] = []


class EntraVerifier:
    def __init__(self, entra: Entra, clock: Clock) -> None:
        self._entra = entra
        self._clock = clock
        self._keys: dict[str, jwt.PyJWK] = {}
        self._fetched: int | None = None
        self._tried: int | None = None
        self._fetching = asyncio.Lock()

    async def verify(self, token: str, key_id: str) -> Grant:
        """Verifies the token and returns its grant. Like `Keyring.verify`, it leaves the expiry to the caller."""
        entra, key = self._entra, await self._key(key_id)
        # The API's manifest decides whether tokens are version 1 or 2, which name the issuer and the API differently.
        issuers = [f"{entra.authority}/{entra.tenant_id}/v2.0", f"https://sts.windows.net/{entra.tenant_id}/"]
        application = entra.audience.removeprefix("api://")
        try:
            payload = jwt.decode(
                token,
                key.key,
                [ALGORITHM],
                {"verify_exp": False, "verify_nbf": False, "verify_iat": False},
                audience=[application, f"api://{application}"],
                issuer=issuers,
            )
            claims = msgspec.convert(payload, _Claims)
        except (jwt.InvalidTokenError, msgspec.ValidationError) as error:
            raise Unauthorized(f"The Entra token is not valid for this app: {error}.") from None
        if claims.tid.lower() != entra.tenant_id:
            raise Unauthorized("The Entra token is from another directory.")
        if claims.nbf * times.SECOND > self._clock.now() + 5 * times.MINUTE:
            raise Unauthorized("The Entra token is not valid yet.")
        roles = {role.lower() for role in claims.roles}
        scopes = frozenset(permission for permission in Permission if permission in roles)
        if not scopes:  # anyone in the directory can get a token with no role
            raise Forbidden("The identity has been assigned none of this app's roles.")
        # With the object id as a parent, revoking that id shuts out all of the identity's tokens.
        isolation, spelling = _tenant(claims.roles)
        return Grant(
            claims.uti or claims.oid, claims.oid, claims.exp, scopes, isolation, None, (claims.oid,), spelling=spelling
        )

    async def _key(self, key_id: str) -> jwt.PyJWK:
        if key_id not in self._keys or not self._within(self._fetched, _KEYS_FRESH):
            async with self._fetching:
                if not self._within(self._tried, _BETWEEN_FETCHES):
                    self._tried = self._clock.monotonic()
                    await self._fetch()
        if not self._within(self._fetched, _KEYS_USABLE):
            raise Unavailable("Entra's signing keys could not be fetched.", retry_after=_BETWEEN_FETCHES / times.SECOND)
        if key_id not in self._keys:
            raise Unauthorized("The token was not signed with any of the directory's keys.")
        return self._keys[key_id]

    async def _fetch(self) -> None:
        try:
            url = f"{self._entra.authority}/{self._entra.tenant_id}/discovery/v2.0/keys"
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10), raise_for_status=True) as http,
                http.get(url, proxy=proxy_for(url), ssl=tls_context(), allow_redirects=False) as response,
            ):
                keys = jwt.PyJWKSet.from_dict(msgspec.json.decode(await response.read(), type=dict)).keys
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError, ValueError, jwt.PyJWTError) as error:
            log(logging.ERROR, "entra_keys_not_fetched", reason=type(error).__name__)
        else:
            self._keys = {key.key_id: key for key in keys if key.key_id and key.key_type == "RSA"}
            self._fetched = self._clock.monotonic()

    def _within(self, moment: int | None, duration: int) -> bool:
        return moment is not None and self._clock.monotonic() - moment < duration


def _tenant(roles: list[str]) -> tuple[str | None, str | None]:
    """Returns the isolation key that the roles name, and its spelling.

    The spelling keeps the role's letter case, so that two tenants never merge.
    """
    keys = {role[len(_ISOLATION_ROLE) :] for role in roles if role.lower().startswith(_ISOLATION_ROLE)}
    if len(keys) > 1:
        raise Forbidden("The identity has several isolation roles, and may have one.")
    key = next(iter(keys), None)
    if key is None or key == ANY_ISOLATION:
        return key, None
    try:
        return normal_segment(key, "isolation role"), segments_of(key)[0]
    except InvalidKey as error:
        raise Forbidden(error.detail) from None
