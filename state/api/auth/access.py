"""What a caller may reach. Every route gets its namespace and its store from here."""

from __future__ import annotations

from contextlib import suppress
from urllib.parse import unquote

from msgspec.structs import replace

from state.api.auth.tokens import ANY_ISOLATION, Grant
from state.config.stores import StoreConfig
from state.model.writes.callers import AttemptGuard
from state.model.writes.rules import Actor
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import Forbidden, InvalidKey, InvalidRequest, quoted
from taskstate.protocol.keys import NO_ISOLATION, Key, Namespace, exact, from_path, normal_segment, segments_of

READING = (Permission.READ, Permission.SENSITIVE, Permission.TASKS_READ)


class Caller:
    """An authenticated caller, with the checks of what its token may reach."""

    __slots__ = ("actor", "grant", "only_reads")

    def __init__(self, grant: Grant, actor: Actor | None = None, *, only_reads: bool = False) -> None:
        self.grant = grant
        self.only_reads = only_reads
        """Whether the request is for something that the token may at most read."""
        self.actor = actor or Actor(
            grant.name,
            grant.has(Permission.READ),
            grant.has(Permission.SENSITIVE),
            grant.attempt,
            bound=bool(grant.attempt),
        )

    def acting_as(self, actor: Actor) -> Caller:
        """Returns a copy with another actor, for one request. The original is shared by all requests with its token."""
        return Caller(self.grant, actor, only_reads=self.only_reads)

    def outside_its_task(self, task_id: str | None, *, writes: bool) -> Caller:
        """Returns a copy for a request that a task's token makes of another task, or of generic state.

        The token's attempt means nothing there, so it becomes the guard of a write.
        """
        grant = self.grant
        assert grant.task is not None
        guard = AttemptGuard(grant.task, grant.attempt, bound=True) if grant.attempt and writes else None
        actor = replace(self.actor, attempt=0, bound=False, guard=guard)
        return Caller(grant, actor, only_reads=not grant.reaches_task(task_id))

    def require(self, permission: Permission) -> None:
        if not self.grant.has(permission):
            raise Forbidden(f"The token lacks the scope {permission}.")
        if self.only_reads and permission not in READING:
            raise self.out_of_reach()

    def may_use(self, store: StoreConfig) -> bool:
        return (
            store.allowed is None
            or self.grant.principal in store.allowed
            or self.grant.also_store == store.name.lower()
        )

    def require_store(self, store: StoreConfig) -> None:
        if not self.may_use(store):
            raise Forbidden(f"The store {store.name} does not list this token's name among its scopes.")

    def picked_isolation(self, header: str | None) -> str | None:
        """The isolation key that this request is under, or `*` if the token may pick one and has not."""
        bound = self.grant.isolation
        if header is None:
            return bound
        typed = _typed(header)
        if typed == NO_ISOLATION:
            self.grant.require_no_tenant()
            return None
        if typed == ANY_ISOLATION:
            raise InvalidKey(f"X-Isolation-Key names one tenant. For the one called *, send exact('*'): {exact('*')}.")
        named = normal_segment(typed, "isolation key")
        if bound not in (ANY_ISOLATION, named):
            raise Forbidden(
                f"The token does not reach the isolation key {quoted(named)}. "
                "That takes one made with --isolation and this key, or '*'."
            )
        return named

    def typed_isolation(self, header: str | None) -> str | None:
        """The header's isolation key as it was typed."""
        return None if header is None else _typed(header)

    def spelling(self, header: str | None, *, by_reference: bool = False) -> str | None:
        """Returns how this request spells its isolation key, or None if neither the header nor the token says."""
        typed = self.typed_isolation(header)
        # A reference holds only the stored form of the key, so a header copied from it does not count as a spelling.
        if typed is None or (by_reference and typed == self.picked_isolation(header)):
            return self.grant.spelling
        self.grant.require_spelling(spelling := segments_of(typed)[0])
        return spelling

    def isolation(self, header: str | None) -> str | None:
        picked = self.picked_isolation(header)
        if picked == ANY_ISOLATION:
            raise InvalidRequest(
                "This token works under any isolation key, so name one: --isolation, isolation_key= or X-Isolation-Key."
            )
        return picked

    def require_tenant(self, namespace: Namespace, header: str | None) -> None:
        if namespace.isolation != self.isolation(header):
            raise Forbidden("The key is not under this request's isolation key.")

    def require_readable(self, store: str, key: Key) -> None:
        grant = self.grant
        if not grant.reads_task(key.namespace.task_id) and not any(one.covers(store, key) for one in grant.read):
            raise self.out_of_reach()

    def require_listable(self, namespace: Namespace, prefix: str) -> None:
        """Refuses a token that may not read every id in the namespace that starts with the prefix."""
        grant = self.grant
        is_granted = namespace.task_id is None and any(one.covers_prefix(prefix) for one in grant.read)
        if not is_granted and not grant.reads_task(namespace.task_id):
            raise self.out_of_reach()

    def require_all_tenants(self) -> None:
        if self.grant.isolation != ANY_ISOLATION:
            raise Forbidden("This takes a token that reaches every tenant: one made with --isolation '*'.")
        self.require_task(None)

    def require_task(self, task_id: str | None) -> None:
        """Refuses a token that is bound to another task than this one or an ancestor of it.

        None stands for what belongs to no one task, such as generic state or the list of tasks.
        """
        if not self.grant.reaches_task(task_id):
            raise self.out_of_reach()

    def out_of_reach(self) -> Forbidden:
        also = "what its `read` names. To list a prefix, end it with `::`" if self.grant.read else "nothing else"
        return Forbidden(
            f"The token reaches only the task {quoted(self.grant.task)} and its sub-tasks. "
            f"It reads the tasks above that, and {also}."
        )


def _typed(header: str) -> str:
    # A header that was sent twice arrives joined by a comma, and bytes that are not UTF-8 arrive as U+FFFD.
    with suppress(UnicodeDecodeError):
        if "," not in header and "\ufffd" not in header:
            return from_path(unquote(header, errors="strict"))
    raise InvalidKey(f"X-Isolation-Key takes one key in UTF-8, with ',' and '%' percent-encoded, not {quoted(header)}.")
