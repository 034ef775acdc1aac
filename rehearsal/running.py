"""Starts every part, in the shape and with the settings of a first deployment.

The app's files are copied as `taskstate deploy` copies them, but pip installs the requirements for this machine, and
`func` does not run. A signing key and the emulators' account keys stand in for Key Vault and the managed identity. So
no role is checked, and the app makes its own containers. Lifecycle events are off.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

from rehearsal import emulators, insights
from rehearsal.emulators import Storage
from rehearsal.front import Front, running_front
from rehearsal.installing import worker_python
from rehearsal.processes import ROOT, Failed, Listener
from rehearsal.triggers import BlobEvents, ChangeFeed, Timer
from rehearsal.worker import Worker, running_worker
from state.api.auth.tokens import issue_token
from state.config import variables
from state.deploy import package
from state.deploy.names import Names
from state.deploy.plan import Options, StoreFile, make_plan
from state.deploy.sizing import Sizing
from state.deploy.survey import Existing


@dataclass
class Rehearsal:
    folder: Path
    """It has the published files, the logs and the signing key."""
    sizing: Sizing
    storage: Storage
    front: Front
    worker: Worker
    """That of the HTTP instance."""
    feed: ChangeFeed
    timer: Timer
    signing_key: str
    processes: list[Listener]

    @property
    def url(self) -> str:
        return self.front.url

    def admin_token(self) -> str:
        return issue_token(self.signing_key, name="rehearsal", scopes=["*"])


@contextmanager
def rehearse(folder: Path, *, port: int = 0, raw_path: bool = False) -> Iterator[Rehearsal]:
    plan = make_plan(Names("none", "rehearsal"), "loopback", "none", StoreFile.read(None), Options(), Existing())
    python, published, signing_key = worker_python(), folder / "published", secrets.token_urlsafe(32)
    package.stage(ROOT, published)
    log, blob_changes = folder / "triggers.log", folder / "blob-changes.jsonl"
    for file in (log, blob_changes):
        file.touch()
    (folder / "signing.key").write_text(signing_key)  # where `taskstate token create --data` looks for it
    with ExitStack() as stack:
        cosmos = stack.enter_context(emulators.cosmos(folder))
        azurite = stack.enter_context(emulators.azurite(folder, changes=blob_changes))
        storage = Storage(cosmos.url, azurite.url)
        telemetry = stack.enter_context(insights.collecting(folder / "telemetry.jsonl"))
        settings = plan.settings | storage.settings | telemetry | {variables.SIGNING_KEYS: signing_key}
        # Flex Consumption gives the change feed and the timer instances of their own.
        http_worker, feed_worker, timer_worker = (
            stack.enter_context(running_worker(python, published, folder / f"worker-{name}.log", settings))
            for name in ("http", "feed", "timer")
        )
        front = stack.enter_context(
            running_front(http_worker, plan.sizing, folder / "front.log", port=port, raw_path=raw_path)
        )
        with storage.blob_service() as service:
            service.set_service_properties(cors=[emulators.deployed_cors_rule(front.url)])
        _require_health(front.url)
        feed, timer = ChangeFeed(feed_worker, log, storage), Timer(timer_worker, log)
        for trigger in (feed, timer, BlobEvents(http_worker, log, blob_changes, front.url)):
            stack.enter_context(trigger.running())
        processes = [cosmos, azurite, http_worker.process, feed_worker.process, timer_worker.process, front.process]
        yield Rehearsal(folder, plan.sizing, storage, front, http_worker, feed, timer, signing_key, processes)


def _require_health(url: str) -> None:
    """The first request also has the app make its containers, as it does wherever it is given an account's key."""
    with urllib3.PoolManager(retries=False) as http:
        response = http.request("GET", f"{url}/api/v1/health")
    if response.status != 200:
        raise Failed(f"The app's health check answered {response.status}: {response.data.decode()}")
