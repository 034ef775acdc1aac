"""From an Authorization header to a caller."""

from __future__ import annotations

from typing import TYPE_CHECKING

from state.api.auth.access import Caller
from state.api.auth.tokens import Keyring, token_header
from state.model import times
from state.wiring import Services
from taskstate.protocol.errors import Unauthorized

if TYPE_CHECKING:
    from state.api.auth.entra import EntraVerifier

_REMEMBERED = 2000
_LONGEST_HEADER = 16 * 1024


class Authenticator:
    def __init__(self, services: Services, keyring: Keyring) -> None:
        self.keyring = keyring
        self._services = services
        self._verified: dict[str, Caller] = {}
        self._entra: EntraVerifier | None = None
        if services.settings.entra is not None:
            from state.api.auth import entra

            self._entra = entra.EntraVerifier(services.settings.entra, services.clock)

    async def caller(self, authorization: str | None) -> Caller:
        """Returns the token's caller. A signature is checked once; expiry and revocation are checked every time."""
        if authorization is None:
            raise Unauthorized("Send a token as 'Authorization: Bearer <token>'. `taskstate token create` makes one.")
        caller = self._verified.get(authorization) or await self._verify(authorization)
        grant = caller.grant
        if grant.expires * times.SECOND <= self._services.clock.now():
            raise Unauthorized("The token has expired.")
        if await self._services.revocations.covers((grant.id, *grant.parents)):
            raise Unauthorized("The token, or one that it was minted from, has been revoked.")
        return caller

    async def _verify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        token = token.strip()
        if scheme.lower() != "bearer" or not token.isascii() or len(token) > _LONGEST_HEADER:
            raise Unauthorized("The Authorization header must be 'Bearer <token>'.")
        header = token_header(token)
        # The unverified header only picks a verifier. Each verifier accepts only its own algorithm and keys.
        if self._entra is not None and header.get("alg") != "HS256":
            caller = Caller(await self._entra.verify(token, header.get("kid", "")))
        else:
            caller = Caller(self.keyring.verify(token))
        if len(self._verified) >= _REMEMBERED:
            del self._verified[next(iter(self._verified))]
        self._verified[authorization] = caller
        return caller
