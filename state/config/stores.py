"""The configuration in force: which stores exist, where each lives, who may use it, and its defaults."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from state.config import containers, variables
from state.config.settings import Settings
from state.config.store_file import DelayByStatus, StorageTier, StoreFile, StoreSection
from state.config.validation import validated
from state.model.tasks.records import DEFAULT_FAIL_STALE_SECONDS
from taskstate.protocol.enums import Concurrency, Consistency, Status
from taskstate.protocol.errors import Misconfigured, quoted
from taskstate.protocol.keys import DEFAULT_STORE
from taskstate.protocol.limits import NEVER
from taskstate.protocol.views import CleanupAfter

DEFAULT_FILE = "state-stores.yaml"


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
    audit: bool = False


@dataclass(frozen=True)
class Config:
    stores: dict[str, StoreConfig] = field(default_factory=lambda: parse_config(None).stores)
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
    return Config() if path is None else parse_config(_read_file(path), str(path))


def config_in_force(settings: Settings, folder: Path) -> Config:
    """The setting wins over a file, so that publishing code cannot part an app from the stores it was deployed with."""
    return load_config(find_config(folder)) if settings.stores is None else parse_setting(settings.stores)


def as_setting(path: Path | None) -> str:
    """The sections of a valid file that are ours, as the value of TASKSTATE_STORES."""
    return msgspec.json.encode({} if path is None else StoreFile.known_keys(_read_file(path))).decode()


def parse_setting(text: str) -> Config:
    try:
        return parse_config(msgspec.json.decode(text), variables.STORES)
    except msgspec.DecodeError as error:
        raise Misconfigured(f"{variables.STORES}: {error}.") from None


def parse_config(document: Any, source: str = DEFAULT_FILE) -> Config:
    """`source` names the document in errors."""
    file = validated(StoreFile, document, source)
    sections = file.state_stores
    if DEFAULT_STORE.lower() not in map(str.lower, sections):
        sections = {DEFAULT_STORE: StoreSection()} | sections
    stores: dict[str, StoreConfig] = {}
    for name, section in sections.items():
        try:
            store = _store(name, section)
            for other in stores.values():
                _refuse_clash(store, other)
        except Misconfigured as error:
            raise Misconfigured(f"{source}: stateStores: {name}: {error.detail}") from None
        stores[name.lower()] = store
    return Config(stores, _cleanup_after(file.cleanup_state_after_seconds), file.fail_stale_after_seconds)


def _read_file(path: Path) -> Any:
    from state.config.yamlfile import read_yaml  # a deployed app has its stores in a setting, and starts sooner without

    return read_yaml(path)


def _cleanup_after(given: int | DelayByStatus | None) -> CleanupAfter | None:
    if not isinstance(given, DelayByStatus):
        return given
    return {Status(status): delay for status, delay in given if delay is not None}


def _store(name: str, section: StoreSection) -> StoreConfig:
    place = section.environment
    return StoreConfig(
        name=name,
        container=_container(place.container_name or re.sub(r"[_.-]+", "-", name).strip("-")),
        account=place.account_name,
        tier=place.storage_tier,
        allowed=None if section.scopes is None else frozenset(scope.lower() for scope in section.scopes),
        partition_depth=section.partition_depth,
        concurrency=section.concurrency,
        consistency=section.consistency,
        default_ttl=section.default_ttl,
        default_task_ttl=section.default_task_state_ttl,
        audit=section.audit,
    )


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
