import fsspec
import pytest


@pytest.fixture
def fs(taskstate_client):
    return fsspec.filesystem("taskstate")


@pytest.fixture
def job(taskstate_client):
    return taskstate_client.store().task("export-7")
