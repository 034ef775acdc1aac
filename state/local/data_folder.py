"""The folder in which a local server keeps its data, its signing key and its address.

`token create` uses the signing key on Windows too, so `fcntl` is imported only where a lock is taken.
"""

from __future__ import annotations

import json
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from state.adapters.embedded import durable_files
from state.config.settings import Settings, parse_signing_keys
from taskstate.protocol.errors import Misconfigured


@dataclass(frozen=True)
class DataFolder:
    path: Path

    @property
    def key_file(self) -> Path:
        return self.path / "signing.key"

    @property
    def _last_server_file(self) -> Path:
        return self.path / "server.json"

    def create(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise Misconfigured(f"The data folder {self.path} is a file.")
        durable_files.make_folder(self.path)

    def signing_keys(self, settings: Settings, *, create: bool) -> list[str]:
        """The setting's keys, or else the folder's."""
        if keys := settings.signing_keys:
            return keys
        if not self.key_file.exists():
            if not create:
                return []
            self.create()
            # A link, not a rename: of two first starts, both must end up with the same key.
            descriptor, draft = tempfile.mkstemp(dir=self.path)
            try:
                with open(descriptor, "w", encoding="ascii") as file:
                    print(secrets.token_urlsafe(48), file=file, flush=True)
                    os.fsync(descriptor)
                with suppress(FileExistsError):
                    os.link(draft, self.key_file)
            finally:
                os.unlink(draft)
            durable_files.sync(self.path)
        if keys := parse_signing_keys(self.key_file.read_text("utf-8-sig"), str(self.key_file)):
            return keys
        raise Misconfigured(f"{self.key_file} is empty. Remove it to have a new key made.")

    @contextmanager
    def serving(self, urls: Sequence[str], stores: str) -> Iterator[None]:
        """Tells the commands that are run beside a server where it is. `stores` is its configuration.

        The server holds a lock on its note. A copy of the folder has the note but not the lock, and neither has a
        folder whose server died, so no command is led to a server that runs on other data.
        """
        import fcntl

        for stale in self._notes():
            if _locked_text(stale) is None:
                stale.unlink(missing_ok=True)
        name = secrets.token_hex(8)
        draft, note = self.path / f"draft.{name}", self.path / f"serving.{name}"
        draft.write_text(json.dumps({"url": urls[0], "stores": stores}))
        draft.replace(self._last_server_file)
        with draft.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(*urls, file=file, flush=True)
            draft.replace(note)
            try:
                yield
            finally:
                note.unlink(missing_ok=True)

    def server_urls(self) -> list[str]:
        """Every address of the servers that are running on this very folder. The first is one on this machine."""
        return [url for note in self._notes() for url in (_locked_text(note) or "").split()]

    def last_server(self) -> dict[str, str]:
        try:
            noted: dict[str, str] = json.loads(self._last_server_file.read_text())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return {}
        return noted

    def _notes(self) -> list[Path]:
        return sorted(self.path.glob("serving.*"))


def _locked_text(note: Path) -> str | None:
    """The text of a note whose server is running."""
    import fcntl

    with suppress(FileNotFoundError), note.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read()
    return None
