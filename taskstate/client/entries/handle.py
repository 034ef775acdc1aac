"""What every group of a namespace's methods builds on."""

from __future__ import annotations

from taskstate.client.http.session import Session
from taskstate.client.ids import Id, id_path


class Handle:
    def __init__(self, session: Session, path: str) -> None:
        self._session = session
        self._path = path

    def _entry(self, state_id: Id) -> str:
        return f"{self._path}/state/{id_path(state_id)}"
