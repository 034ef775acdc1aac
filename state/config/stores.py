"""state-stores.yaml: which stores exist, where each lives, who may use it, and its defaults."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from state.config import containers
from state.config.settings import STORES, Settings
from state.model.tasks.records import DEFAULT_FAIL_STALE_SECONDS, check_cleanup_after
from taskstate.protocol.enums import CaselessEnum, Concurrency, Consistency
from taskstate.protocol.errors import Misconfigured, StateError, quoted
from taskstate.protocol.keys import DEFAULT_STORE
from taskstate.protocol.limits import NEVER
from taskstate.protocol.views import CleanupAfter, Delay

DEFAULT_FILE = "state-stores.yaml"

_SECTIONS = ("stateStores", "cleanupStateAfterSeconds", "failStaleAfterSeconds")
_STORE_KEYS = (
    *("environment", "scopes", "partitionDepth", "concurrency", "consistency", "defaultTtl", "defaultTaskStateTtl"),
    *("type", "kind", "hub"),  # of a Taskurai solution file, and without effect
)
_ENVIRONMENT_NAMES = ("accountName", "storageTier", "containerName")

T = TypeVar("T")


class StorageTier(CaselessEnum):
    STANDARD_LRS = "Standard_LRS"
    STANDARD_ZRS = "Standard_ZRS"
    STANDARD_GRS = "Standard_GRS"
    STANDARD_GZRS = "Standard_GZRS"
    STANDARD_RAGRS = "Standard_RAGRS"
    STANDARD_RAGZRS = "Standard_RAGZRS"
    PREMIUM_LRS = "Premium_LRS"
    PREMIUM_ZRS = "Premium_ZRS"


@dataclass(frozen=True)
class StoreConfig:
    name: str
    container: str
    """The name of both its Cosmos container and its blob container."""
    account: str | None = None
    """None for the hub's accounts."""
    tier: StorageTier | None = None
    allowed: frozenset[str] | None = None
    """The lower-cased names of the tokens that may use it; None for all."""
    partition_depth: int | None = None
    concurrency: Concurrency = Concurrency.LAST_WRITE
    consistency: Consistency = Consistency.STRONG
    default_ttl: int = NEVER
    default_task_ttl: int | None = None


@dataclass(frozen=True)
class Config:
    stores: dict[str, StoreConfig] = field(default_factory=lambda: _stores({}))
    """By lower-cased name."""
    cleanup_after: CleanupAfter | None = None
    fail_stale_after: int = DEFAULT_FAIL_STALE_SECONDS

    @property
    def accounts(self) -> dict[str | None, StorageTier]:
        """Every account in use, the hub's (None) first, with its storage tier."""
        tiers = {store.account: store.tier for store in self.stores.values() if store.tier}
        names = [None, *(store.account for store in self.stores.values())]
        return {name: tiers.get(name, StorageTier.STANDARD_LRS) for name in names}


def find_config(folder: Path) -> Path | None:
    return next((path for path in (folder / DEFAULT_FILE, folder / "state-stores.yml") if path.exists()), None)


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    document = _read_file(path)
    with _at(str(path)):
        return parse_config(document)


def config_in_force(settings: Settings, folder: Path) -> Config:
    """The setting wins over a file, so that publishing code cannot part an app from the stores it was deployed with."""
    text = settings.get(STORES)
    if text is None:
        return load_config(find_config(folder))
    with _at(STORES):
        try:
            return parse_config(msgspec.json.decode(text))
        except msgspec.DecodeError as error:
            raise Misconfigured(f"{error}.") from None


def as_setting(path: Path | None) -> str:
    """A valid file's own sections, as the value of TASKSTATE_STORES."""
    sections = {} if path is None else _fields(_read_file(path), _SECTIONS, others_allowed=True)
    return msgspec.json.encode(sections).decode()


def parse_config(document: Any) -> Config:
    sections = _fields(document, _SECTIONS, others_allowed=True)
    with _at("cleanupStateAfterSeconds"):
        cleanup_after: CleanupAfter | None = _typed(sections.get("cleanupStateAfterSeconds"), CleanupAfter | None)
        check_cleanup_after(cleanup_after)
    with _at("failStaleAfterSeconds"):
        fail_after: int | None = _typed(sections.get("failStaleAfterSeconds"), Delay | None)
    with _at("stateStores"):
        stores = _stores(_mapping(sections.get("stateStores")))
    return Config(stores, cleanup_after, DEFAULT_FAIL_STALE_SECONDS if fail_after is None else fail_after)


def _read_file(path: Path) -> Any:
    from state.config.yamlfile import read_yaml  # a deployed app has its stores in a setting, and starts sooner without

    return read_yaml(path)


def _stores(section: dict[str, Any]) -> dict[str, StoreConfig]:
    if DEFAULT_STORE.lower() not in map(str.lower, section):
        section = {DEFAULT_STORE: None} | section
    stores: dict[str, StoreConfig] = {}
    for name, body in section.items():
        with _at(name):
            store = _store(name, body)
            for other in stores.values():
                _refuse_clash(store, other)
        stores[name.lower()] = store
    return stores


def _store(name: str, body: Any) -> StoreConfig:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise Misconfigured(
            "a store's name has up to 63 ASCII letters, digits and - _ . and starts with none of those."
        )
    fields = _fields(body, _STORE_KEYS)
    with _at("environment"):
        fields |= _environment(fields.get("environment"))

    def get(key: str, kind: Any, default: T) -> T | Any:
        with _at(key):
            value = default if fields.get(key) is None else _typed(fields[key], kind)
            if key.endswith("Ttl") and value == 0:
                raise Misconfigured("0 is not a TTL; -1 means never.")
            return value

    account = get("accountName", str, None)
    if account is not None and not re.fullmatch(r"[a-z][a-z0-9]{0,23}", account.lower()):
        raise Misconfigured(f"accountName: {quoted(account)} must be up to 24 letters and digits, a letter first.")
    if "scopes" in fields and fields["scopes"] is None:
        raise Misconfigured("scopes: it is empty. Name the tokens, write [] for none, or leave the key out for all.")
    scopes = get("scopes", list[str], None)
    return StoreConfig(
        name=name,
        container=_container(get("containerName", str, re.sub(r"[_.-]+", "-", name).strip("-"))),
        account=account and account.lower(),
        tier=get("storageTier", StorageTier, None),
        allowed=None if scopes is None else frozenset(scope.lower() for scope in scopes),
        partition_depth=get("partitionDepth", Annotated[int, msgspec.Meta(ge=1, le=256)], None),
        concurrency=get("concurrency", Concurrency, Concurrency.LAST_WRITE),
        consistency=get("consistency", Consistency, Consistency.STRONG),
        default_ttl=get("defaultTtl", Delay, NEVER),
        default_task_ttl=get("defaultTaskStateTtl", Delay, None),
    )


def _environment(section: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for item in _typed(section or [], list[Any]):
        pair = _fields(item, ("name", "value"))
        if pair.get("name") is None or pair.get("value") is None:
            raise Misconfigured("each item needs a name and a value.")
        named = _fields({pair["name"]: pair["value"]} if isinstance(pair["name"], str) else item, _ENVIRONMENT_NAMES)
        if named.keys() & values.keys():
            raise Misconfigured(f"{pair['name']} is repeated.")
        values |= named
    return values


def _container(name: str) -> str:
    name = name.lower()
    if name in containers.RESERVED or name.startswith(("azure-webjobs-", "app-package")):
        raise Misconfigured(f"the container name {quoted(name)} is the app's own. Set another containerName.")
    if not re.fullmatch(r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*", name):
        raise Misconfigured(f"{quoted(name)} cannot name a container. Set containerName: 3 to 63 of a-z, 0-9 and -.")
    return name


def _refuse_clash(store: StoreConfig, other: StoreConfig) -> None:
    if store.name.lower() == other.name.lower():
        raise Misconfigured(f"it is the same name as {other.name}: letter case does not tell stores apart.")
    if store.account == other.account:
        if store.container == other.container:
            raise Misconfigured(f"the container {quoted(store.container)} already belongs to {other.name}.")
        if store.tier and other.tier and store.tier != other.tier:
            raise Misconfigured(f"storageTier: {store.tier} differs from {other.tier}, which {other.name} gives it.")


def _mapping(node: Any) -> dict[str, Any]:
    return dict(_typed({} if node is None else node, dict[str, Any]))


def _fields(node: Any, known: Collection[str], *, others_allowed: bool = False) -> dict[str, Any]:
    """A mapping's known keys, in whatever case they were typed."""
    spellings = {key.lower(): key for key in known}
    fields: dict[str, Any] = {}
    for key, value in _mapping(node).items():
        if (name := spellings.get(key.lower())) is not None:
            if name in fields:
                raise Misconfigured(f"the key {quoted(key)} is repeated.")
            fields[name] = value
        # Passing over a misspelt section would start a server whose stores have no rules.
        elif close := difflib.get_close_matches(key.lower(), spellings, 1, 0.8 if others_allowed else 0.6):
            raise Misconfigured(f"unknown key {quoted(key)}. Did you mean {spellings[close[0]]}?")
        elif not others_allowed:
            raise Misconfigured(f"unknown key {quoted(key)}. Known: {', '.join(known)}.")
    return fields


def _typed(node: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(node, kind, strict=False)
    except msgspec.ValidationError as error:
        choices = f" Known: {', '.join(kind)}." if isinstance(kind, type) and issubclass(kind, CaselessEnum) else ""
        raise Misconfigured(f"{quoted(node)} will not do. {error}.{choices}") from None


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except StateError as error:
        raise Misconfigured(f"{place}: {error.detail}") from None
