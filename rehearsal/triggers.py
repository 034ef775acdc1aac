"""Stand-ins for what invokes the other functions: the change feed's listener, Event Grid and the timer.

The containers, pauses, batch sizes, retries and schedules come from the bindings. Unlike on Azure, the change feed has
no leases, its documents do not pass through the host's parser, and a blob event is never retried.
"""

from __future__ import annotations

import json
import re
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import urllib3

from rehearsal.emulators import ACCOUNT, Storage
from rehearsal.processes import Failed
from rehearsal.worker import Worker

_BLOB_POLL_SECONDS = 0.1


class Trigger(ABC):
    """Delivers to the one function that has a binding of its kind, on a thread of its own."""

    kind: str

    def __init__(self, worker: Worker, log: Path) -> None:
        ((self.function, self._binding),) = worker.bound_to(self.kind).items()
        self._worker = worker
        self._log = log
        self._stopping = threading.Event()
        self.paused = threading.RLock()
        """While another thread holds this, nothing is delivered."""

    @abstractmethod
    def pause_seconds(self) -> float:
        """How long it is until the next delivery."""

    @abstractmethod
    def deliver(self) -> None:
        """Invokes the function with whatever is new."""

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join(10)

    def _repeat(self) -> None:
        while not self._stopping.wait(self.pause_seconds()):
            try:
                with self.paused:
                    self.deliver()
            except Exception as error:
                self._note(f"not delivered: {error}")

    def _invoke(self, payload: object, what: str) -> None:
        """Tries again as the function's retry policy says, and then gives up, as the host does."""
        pauses = iter(self._binding["retryPauses"])
        while failure := self._worker.trigger(self.function, payload).get("failed"):
            self._note(f"{what}: {failure}")
            if (pause := next(pauses, None)) is None or self._stopping.wait(pause):
                return
        self._note(f"{what}: ok")

    def _note(self, text: str) -> None:
        with self._log.open("a") as log:
            log.write(f"{datetime.now(UTC):%H:%M:%S} {self.function} {text}\n")


class ChangeFeed(Trigger):
    """Compares the container with what it has delivered. Like the real feed, it gives only the latest versions."""

    kind = "cosmosDBTrigger"

    def __init__(self, worker: Worker, log: Path, storage: Storage) -> None:
        super().__init__(worker, log)
        self._storage = storage
        self._delivered: set[str] = set()
        """The etags of the documents' delivered versions."""

    def pause_seconds(self) -> float:
        return float(self._binding["feedPollDelay"] / 1000)

    def deliver(self) -> None:
        documents = self._storage.items(self._binding["containerName"], self._binding["databaseName"])
        changed = [document for document in documents if document["_etag"] not in self._delivered]
        most = self._binding["maxItemsPerInvocation"]
        for start in range(0, len(changed), most):
            batch = changed[start : start + most]
            self._invoke(batch, repr([document["id"] for document in batch]))
        self._delivered = {document["_etag"] for document in documents}


class Timer(Trigger):
    kind = "timerTrigger"

    def __init__(self, worker: Worker, log: Path) -> None:
        super().__init__(worker, log)
        if (match := re.fullmatch(r"(\d+)( \*){5}", self._binding["schedule"])) is None:
            raise Failed(f"The rehearsal's timer knows only schedules of once a minute: {self._binding['schedule']}")
        self._second = int(match[1])

    def pause_seconds(self) -> float:
        return (self._second - time.time()) % 60

    def deliver(self) -> None:
        self._invoke({"IsPastDue": False, "ScheduleStatus": None, "Schedule": {}}, "due")


class BlobEvents(Trigger):
    """Posts each change that Azurite records to the front, where it takes a slot. It sends each once, in order."""

    kind = "eventGridTrigger"

    def __init__(self, worker: Worker, log: Path, changes: Path, front_url: str) -> None:
        super().__init__(worker, log)
        self._changes = changes
        self._delivered_bytes = 0
        self._webhook = f"{front_url}/runtime/webhooks/eventgrid?functionName={self.function}"

    def pause_seconds(self) -> float:
        return _BLOB_POLL_SECONDS

    def deliver(self) -> None:
        with self._changes.open("rb") as changes, urllib3.PoolManager(retries=False) as http:
            changes.seek(self._delivered_bytes)
            while (line := changes.readline()).endswith(b"\n") and not self._stopping.is_set():
                kind, container, blob = json.loads(line)
                event = _blob_event(kind, f"/blobServices/default/containers/{container}/blobs/{blob}")
                status = http.request("POST", self._webhook, json=[event]).status
                self._note(f"{kind} {container}/{blob}: {'ok' if status == 202 else status}")
                self._delivered_bytes += len(line)


def _blob_event(kind: str, subject: str) -> dict[str, Any]:
    """An event in Event Grid's own schema. Its data is left empty, since the app reads only the subject."""
    return {
        "id": str(uuid.uuid4()),
        "topic": f"/providers/Microsoft.Storage/storageAccounts/{ACCOUNT}",
        "subject": subject,
        "eventType": f"Microsoft.Storage.{kind}",
        "eventTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        "data": {},
        "dataVersion": "",
    }
