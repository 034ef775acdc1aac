"""An account on one machine: a SQLite file, and a folder of blobs for each container."""

from __future__ import annotations

from pathlib import Path

from state.adapters.embedded.files import FileBlobs
from state.adapters.embedded.reserve import Reserve
from state.adapters.embedded.signed_urls import UrlSigner
from state.adapters.embedded.sqlite import SqliteDocuments, SqliteTable
from state.adapters.embedded.sqlite_database import Database
from taskstate.protocol.errors import Misconfigured

HUB_DATABASE = "state.db"


def blob_folder(account: str | None, container: str) -> str:
    return container if account is None else f"{account}.{container}"


class EmbeddedAccount:
    def __init__(
        self, data: Path, name: str | None, signer: UrlSigner, reserve: Reserve | None = None, *, shared: bool = False
    ) -> None:
        self._data = data
        self._name = name
        self._signer = signer
        self._file = HUB_DATABASE if name is None else f"state.{name}.db"
        self._database = Database(data / self._file, reserve or Reserve(data), self._refuse_if_lost, shared=shared)

    def table(self, container: str) -> SqliteTable:
        return SqliteTable(self._database, container)

    def documents(self, container: str) -> SqliteDocuments:
        return SqliteDocuments(self._database, container)

    def blobs(self, container: str) -> FileBlobs:
        return FileBlobs(self._data, blob_folder(self._name, container), self._signer)

    async def close(self) -> None:
        await self._database.close()

    def _refuse_if_lost(self) -> None:
        """Starting empty would hide the loss of a database, and leave its blobs with no records."""
        patterns = [f"{self._file}-wal", f"blobs/{blob_folder(self._name, '*')}/**/*"]
        if self._name is None:  # the hub holds the tasks of every account
            patterns.append("state.*.db")
        traces = (path for pattern in patterns for path in self._data.glob(pattern) if path.is_file())
        trace = next((path for path in traces if not path.name.startswith(".")), None)
        database = self._data / self._file
        # Another server may have made the database, and then these, since this one looked.
        if trace is not None and not (database.exists() and database.stat().st_size):
            raise Misconfigured(
                f"{database} is missing or empty, but the folder still has its data, such as "
                f"{trace.relative_to(self._data).parts[0]}. Restore the file, or to start empty, move the folder away."
            )
