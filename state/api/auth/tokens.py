"""The app's own bearer tokens: JWTs under HMAC-SHA256, signed with the first key and verified with any."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import jwt
import msgspec
from msgspec import Struct

from state.api.auth.readable import Readable
from state.config.variables import SIGNING_KEYS
from state.model import times
from state.ports import Clock
from state.service.access.tenants import conflict, same_spelling
from taskstate.protocol import limits
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import Forbidden, InvalidRequest, Misconfigured, Unauthorized, quoted
from taskstate.protocol.keys import ANY_ISOLATION as ANY_ISOLATION
from taskstate.protocol.keys import NO_ISOLATION, is_below, normal_segment, normal_task_id, segments_of, stored_key

DEFAULT_SCOPES = (Permission.READ, Permission.WRITE, Permission.DELETE)
DEFAULT_MINUTES = 30 * 24 * 60
LONGEST_MINUTES = 10 * 366 * 24 * 60
NAME_LENGTH = 64

_ISSUER = "taskstate"
_ALGORITHM = "HS256"


class Grant(Struct, frozen=True, omit_defaults=True, rename={"id": "jti", "name": "sub", "expires": "exp"}):
    """What a token allows. The fields are its JWT claims."""

    id: str
    name: str
    """A minted token has its parent's name, followed by a slash and its own name if it was given one."""
    expires: int
    """The expiry in seconds since 1970, as JWT has it."""
    scopes: frozenset[Permission]
    isolation: str | None = None
    task: str | None = None
    parents: tuple[str, ...] = ()
    """The ids of the tokens that this one was minted from. Revoking any of them revokes this one."""
    attempt: int = 0
    """The attempt of `task` that every write with the token is made as, or 0 for none."""
    spelling: str | None = None
    """The isolation key as it was typed. A token of format 1 has no spelling, and is accepted for any."""
    also_store: str | None = None
    """A store that the token may use whatever names it lists. Only a holder of the signing key can grant that."""
    read: tuple[Readable, ...] = ()

    @property
    def principal(self) -> str:
        """The name that is compared with a store's list of allowed names. Minting cannot change it."""
        return self.name.partition("/")[0].lower()

    def has(self, permission: Permission) -> bool:
        return permission in self.scopes or Permission.ALL in self.scopes

    def reaches_task(self, task_id: str | None) -> bool:
        """Whether the token may use this task. None stands for what belongs to no one task."""
        return self.task in (None, task_id) or is_below(task_id, self.task)

    def reads_task(self, task_id: str | None) -> bool:
        return self.reaches_task(task_id) or is_below(self.task, task_id)

    def require_spelling(self, spelling: str) -> None:
        if self.spelling is not None and not same_spelling(self.spelling, spelling):
            raise conflict(spelling, "the one that the token is bound to")

    def require_no_tenant(self) -> None:
        """Refuses a token that may not reach the state that has no isolation key."""
        if self.isolation is not None and not (self.isolation == ANY_ISOLATION and self.has(Permission.ALL)):
            raise Forbidden("A token with an isolation key reaches what has none only if that key and its scope are *.")


class Keyring:
    def __init__(self, keys: Sequence[str]) -> None:
        if not keys:
            raise Misconfigured(f"There is no signing key. Set {SIGNING_KEYS}.")
        self._keys = {hashlib.sha256(b"kid " + key.encode()).hexdigest()[:8]: key for key in keys}

    def sign(self, grant: Grant) -> str:
        key_id, key = next(iter(self._keys.items()))
        claims = msgspec.to_builtins(grant, order="deterministic") | {"iss": _ISSUER, "aud": _ISSUER}
        return jwt.encode(claims, key, _ALGORITHM, headers={"kid": key_id})

    def verify(self, token: str) -> Grant:
        """Verifies the token and returns its grant.

        The caller must check the expiry at each use, on the app's clock.
        """
        try:
            key = self._keys.get(token_header(token).get("kid", ""))
            if key is None:
                raise Unauthorized("The token was not signed with any of this app's keys.")
            claims = jwt.decode(token, key, [_ALGORITHM], {"verify_exp": False}, audience=_ISSUER, issuer=_ISSUER)
            return msgspec.convert(claims, Grant)
        except (jwt.InvalidTokenError, msgspec.ValidationError):
            raise Unauthorized("The token's signature or claims are not valid.") from None


def token_header(token: str) -> dict[str, Any]:
    try:
        return jwt.get_unverified_header(token)
    except (jwt.InvalidTokenError, RecursionError):
        raise Unauthorized("The bearer token is not a JWT.") from None


def new_grant(
    now: int, name: str, scopes: Iterable[str], isolation: str | None, task: str | None, valid_minutes: float
) -> Grant:
    if not 0 < len(name) <= NAME_LENGTH or "/" in name or not name.isprintable():
        raise InvalidRequest(f"A token's name is 1 to {NAME_LENGTH} printable characters, without '/'.")
    if not 0 < valid_minutes <= LONGEST_MINUTES:
        raise InvalidRequest(f"A token is valid for more than 0 minutes and at most {LONGEST_MINUTES}.")
    isolation = None if isolation == NO_ISOLATION else isolation
    tenant = None if isolation == ANY_ISOLATION else isolation
    return Grant(
        id=secrets.token_hex(12),
        name=name,
        expires=round(now / times.SECOND + valid_minutes * 60),
        scopes=frozenset(map(_permission, scopes)),
        isolation=isolation if tenant is None else normal_segment(tenant, "isolation key"),
        spelling=None if tenant is None else segments_of(tenant)[0],
        task=None if task is None else normal_task_id(task),
    )


def narrowed(parent: Grant, wanted: Grant, *, named: bool) -> Grant:
    """Returns `wanted` as a child of `parent`. It refuses any right that the parent lacks, and caps the expiry."""
    if lacking := sorted(scope for scope in wanted.scopes if not parent.has(scope)):
        raise Forbidden(f"The token cannot grant {lacking[0]}, which it does not have.")
    if wanted.isolation is not None and parent.isolation not in (ANY_ISOLATION, wanted.isolation):
        raise Forbidden(f"The token cannot grant the isolation key {quoted(wanted.isolation)}.")
    if wanted.spelling is not None:
        parent.require_spelling(wanted.spelling)
    if wanted.task is not None and not parent.reaches_task(wanted.task):
        raise Forbidden(f"The token is bound to the task {quoted(parent.task)}, and cannot grant another.")
    if is_below(wanted.task, parent.task):
        if parent.attempt and not wanted.attempt:  # or the new token would go on writing after a takeover
            raise Forbidden("The token is bound to an attempt, so a token for a sub-task must be bound to one too.")
    elif wanted.attempt and parent.attempt not in (0, wanted.attempt):
        raise Forbidden(f"The token is bound to the attempt {parent.attempt}, and cannot grant another.")
    if wanted.attempt and not (wanted.task or parent.task):
        raise InvalidRequest("A token for an attempt needs the attempt's taskId too.")
    if wanted.read and not (wanted.task or parent.task):
        raise InvalidRequest("`read` goes with a taskId. A token that is bound to no task reads all generic state.")
    for readable in wanted.read:
        _require_may_grant(parent, readable, wanted.isolation or parent.isolation)
    if len(parent.parents) >= limits.TOKEN_CHAIN:
        raise Forbidden(f"A token can be at most {limits.TOKEN_CHAIN} mintings from one made with the signing key.")
    return Grant(
        id=wanted.id,
        name=f"{parent.name}/{wanted.name}" if named else parent.name,
        expires=min(wanted.expires, parent.expires),
        scopes=wanted.scopes,
        isolation=wanted.isolation or parent.isolation,
        spelling=wanted.spelling or parent.spelling,
        task=wanted.task or parent.task,
        parents=(*parent.parents, parent.id),
        attempt=wanted.attempt or parent.attempt,
        read=wanted.read,
    )


def _require_may_grant(parent: Grant, readable: Readable, isolation: str | None) -> None:
    task_id = None
    if readable.store is not None:
        namespace = stored_key(readable.id).namespace
        if isolation not in (ANY_ISOLATION, namespace.isolation):
            raise Forbidden(f"The reference {quoted(readable.id)} is not under the token's isolation key.")
        task_id = namespace.task_id
    if not parent.reads_task(task_id) and not any(own.includes(readable) for own in parent.read):
        raise Forbidden(f"The token cannot grant the reading of {quoted(readable.id)}, which it may not read.")


def issue_token(
    signing_key: str,
    *,
    name: str,
    scopes: Iterable[str] = DEFAULT_SCOPES,
    isolation: str | None = None,
    task: str | None = None,
    valid_minutes: float = DEFAULT_MINUTES,
) -> str:
    return Keyring([signing_key]).sign(new_grant(Clock().now(), name, scopes, isolation, task, valid_minutes))


def _permission(text: str) -> Permission:
    try:
        return Permission(text)
    except ValueError:
        raise InvalidRequest(f"There is no scope {quoted(text)}. Known: {', '.join(Permission)}.") from None
