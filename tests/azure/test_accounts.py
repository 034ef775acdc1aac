"""What depends on how an account is set up."""

import datetime
import ipaddress
import ssl
import time
from contextlib import nullcontext
from urllib.parse import parse_qs, urlsplit

import aiohttp.connector
import httpx
import jwt
import pytest
from azure.core.credentials import AccessToken
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from state.adapters.azure.blob import AzureBlobs, BlobAccount
from state.config import containers
from state.config.settings import Connection
from state.ports import Clock
from taskstate.protocol.errors import Misconfigured
from tests.support import emulators as emulation
from tests.support.app import STATE, App, ok, problem


@pytest.mark.parametrize("consistency", ["strong", "eventual"])
async def test_no_store_opens_on_an_account_weaker_than_strong(emulators, tmp_path, consistency):
    with emulation.cosmos(tmp_path, "Session") as weak:
        stores = f"stateStores: {{DefaultStateStore: {{consistency: {consistency}}}}}"
        app = App(tmp_path, emulation.Emulators(weak.url, emulators.blob_url), stores)
        with pytest.raises(Misconfigured, match=r"TASKSTATE_COSMOS has Session consistency.*to Strong"):
            await app.instance.open()
        await app.aclose()


async def test_an_account_that_is_made_strong_opens_without_a_restart(gateway, account, monkeypatch):
    with monkeypatch.context() as weak:
        weak.setattr(gateway, "consistency", "BoundedStaleness")
        with pytest.raises(Misconfigured, match="has BoundedStaleness consistency"):
            await account.table("mine").open()
    await account.table("mine").open()
    assert "mine" in gateway.containers


def indexing(included, excluded, mode="consistent"):
    paths = {"includedPaths": included, "excludedPaths": excluded}
    return {"indexingPolicy": {"indexingMode": mode} | {kind: [{"path": p} for p in paths[kind]] for kind in paths}}


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        ("table", {}, None),
        ("table", indexing(["/*"], ['/"_etag"/?']), None),
        ("table", indexing(["/pk/*", '/"sort"/?', "/listed/?", "/dueAt/?"], ["/*"]), None),
        ("table", {"defaultTtl": 86400}, "default TTL of 86400 s would delete"),
        ("table", {"defaultTtl": None}, "Time to Live is off"),
        ("table", {"partitionKey": {"paths": ["/id"], "kind": "Hash", "version": 2}}, "not partitioned by /pk"),
        ("table", {"partitionKey": {"paths": ["/pk"], "kind": "Hash"}}, "lacks large partition keys"),
        ("table", indexing(["/*"], [], "lazy"), "not consistent"),
        ("table", indexing(["/*"], ["/sort/*"]), r"leaves out /sort/\?\."),
        ("table", indexing(["/pk/?", "/sort/?"], ["/*"]), r"leaves out /listed/\?, /dueAt/\?"),
        ("table", {"uniqueKeyPolicy": {"uniqueKeys": [{"paths": ["/stamp"]}]}}, "unique keys"),
        ("documents", {"defaultTtl": -1}, None),
        ("documents", {"defaultTtl": 60}, "default TTL of 60 s would delete"),
    ],
)
async def test_a_container_opens_only_with_settings_that_keep_the_promises(gateway, account, kind, change, fault):
    gateway.create(getattr(containers, kind)("mine").definition() | change)
    with pytest.raises(Misconfigured, match=f"taskstate/mine .*{fault}") if fault else nullcontext():
        await getattr(account, kind)("mine").open()


async def test_a_missing_container_is_never_taken_for_missing_data(app, api, emulators):
    await api.save_blob("a")
    with emulators.blob_service() as service:
        service.delete_container("defaultstatestore")
    assert problem(await api.get(f"{STATE}/a/blob-url")) == (503, "unavailable")
    httpx.delete(f"{emulators.cosmos_url}/dbs/taskstate/colls/defaultstatestore").raise_for_status()
    assert problem(await api.get(f"{STATE}/a")) == (503, "unavailable")
    with pytest.raises(Misconfigured, match="now empty"):
        await app.another().instance.open()


async def test_a_lease_or_a_snapshot_does_not_keep_a_blob_alive(app, api, emulators):
    await api.save_blob("p::a")
    await api.save_blob("p::b")
    with emulators.blob_service() as service:
        leased, snapshotted = (service.get_blob_client("defaultstatestore", name) for name in await app.blob_names())
        leased.acquire_lease()
        snapshotted.create_snapshot()
    assert await (await app.store()).blobs.delete(await app.blob_names()) == set()
    assert await app.blob_names() == []


async def test_on_azure_an_upload_url_can_create_its_blob_and_not_overwrite_it():
    string = f"AccountName=name;AccountKey={emulation.KEY};EndpointSuffix=example.invalid"  # signing sends nothing
    account = BlobAccount(Connection("TASKSTATE_BLOB", string), None, Clock())
    query = parse_qs(urlsplit((await AzureBlobs(account, "store").upload_url("a", "a/b", {}, 10**12)).url).query)
    assert (query["sp"], query["sr"], query["spr"]) == (["c"], ["b"], ["https"])
    assert query["sv"][0] >= "2026-04-06", "earlier versions take no blocks under this permission"


class MadeUpIdentity:
    async def get_token(self, *scopes, **options):
        now, tenant = int(time.time()), "11111111-2222-3333-4444-555555555555"
        claims = {
            "aud": "https://storage.azure.com",
            "iss": f"https://sts.windows.net/{tenant}/",
            "oid": tenant,
            "tid": tenant,
        }
        return AccessToken(
            jwt.encode(claims | {"iat": now - 60, "nbf": now - 60, "exp": now + 3600}, "k" * 32), now + 3600
        )

    async def close(self):
        pass


def self_signed(folder):
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
    )
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(
        builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / "cert.pem", folder / "key.pem"


async def test_with_endpoints_and_an_identity_urls_are_signed_by_delegation(tmp_path, monkeypatch):
    certificate, key = self_signed(tmp_path)
    trust = ssl.create_default_context(cafile=certificate)
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trust)
    monkeypatch.setattr("state.local.instance.signed_in_operator", lambda _client_id: MadeUpIdentity())
    with (
        emulation.cosmos(tmp_path, scheme="https") as cosmos,
        emulation.azurite(tmp_path, "--oauth", "basic", "--cert", certificate, "--key", key) as azurite,
    ):
        endpoints = {
            "TASKSTATE_COSMOS__accountEndpoint": cosmos.url,
            "TASKSTATE_BLOB__serviceUri": f"{azurite.url}/{emulation.ACCOUNT}",
        }
        app = App(tmp_path, settings=endpoints)
        with pytest.raises(Misconfigured, match="Run taskstate deploy"):
            await app.instance.open()
        await app.another(settings={"TASKSTATE_COSMOS": emulation.cosmos_string(cosmos.url)}).instance.open()

        ticket = await app.api.begin("a")
        async with httpx.AsyncClient(verify=trust) as http:
            (await http.put(ticket["url"], content=b"delegated", headers=ticket["headers"])).raise_for_status()
            ok(await app.api.complete("a", ticket))
            url = ok(await app.api.get(f"{STATE}/a/blob-url"))["url"]
            assert (await http.get(url)).content == b"delegated"
        for signed, permission in ((ticket["url"], "cw"), (url, "r")):
            query = parse_qs(urlsplit(signed).query)
            assert (query["sp"], query["sr"], query["spr"], "skoid" in query) == ([permission], ["b"], ["https"], True)
        await app.aclose()
