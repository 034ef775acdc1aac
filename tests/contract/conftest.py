"""One suite for each port, passed by every adapter.

It runs on a real account too when TASKSTATE_TEST_COSMOS and TASKSTATE_TEST_BLOB hold its connection strings. There it
makes containers with names of its own, and removes them.
"""

import os
import secrets
from contextlib import suppress

import pytest
from azure.core.exceptions import ResourceNotFoundError
from azure.cosmos import CosmosClient
from azure.storage.blob import BlobServiceClient

from state.adapters.azure.account import AzureAccount
from state.adapters.embedded.account import EmbeddedAccount
from state.adapters.embedded.signed_urls import UrlSigner
from state.config.containers import DATABASE
from state.config.settings import Settings
from state.ports import Clock
from tests.support.app import SIGNING_KEY
from tests.support.cosmos_gateway import gateway  # noqa: F401 - a fixture
from tests.support.memory import MemoryAccount


@pytest.fixture
def container():
    return f"contract-{secrets.token_hex(6)}"


@pytest.fixture
def real_settings(container):
    cosmos, blob = os.environ.get("TASKSTATE_TEST_COSMOS"), os.environ.get("TASKSTATE_TEST_BLOB")
    if not (cosmos and blob):
        pytest.skip("no real Azure account is named")
    yield {"TASKSTATE_COSMOS": cosmos, "TASKSTATE_BLOB": blob}
    with suppress(ResourceNotFoundError), CosmosClient.from_connection_string(cosmos) as client:
        client.get_database_client(DATABASE).delete_container(container)
    with suppress(ResourceNotFoundError), BlobServiceClient.from_connection_string(blob) as service:
        service.delete_container(container)


@pytest.fixture
def gateway_settings(gateway):  # noqa: F811
    """Cosmos with three physical partitions and short pages."""
    gateway.partitions_at_first, gateway.page_size = 3, 7
    return gateway.settings


@pytest.fixture(params=["memory", "embedded", "emulators", "gateway", "real"])
def unopened(request, tmp_path, gateway_settings):
    if request.param == "memory":
        return MemoryAccount()
    if request.param == "embedded":
        return EmbeddedAccount(tmp_path, None, UrlSigner([SIGNING_KEY], Clock()))
    if request.param == "real":
        values = request.getfixturevalue("real_settings")
    else:
        values = request.getfixturevalue("emulators").settings
    settings = Settings.read(values | (gateway_settings if request.param == "gateway" else {}))
    return AzureAccount(settings.cosmos(None), settings.blob(None), None, Clock())


@pytest.fixture
async def account(unopened):
    yield unopened
    await unopened.close()
