from uuid import uuid4

import fsspec
import pytest

from taskstate import StateClient


@pytest.fixture
def taskstate_client(monkeypatch):
    """A new tenant, as the plugin's fixture gives, but with no purge: that would add over a second to every test."""
    with StateClient() as owner:
        monkeypatch.setenv("TASKSTATE_TOKEN", owner.create_token(scopes=["*"], isolation_key=uuid4()).token)
    with StateClient() as client:
        yield client


@pytest.fixture
def fs(taskstate_client):
    return fsspec.filesystem("taskstate")


@pytest.fixture
def job(taskstate_client):
    return taskstate_client.store().task("export-7")
