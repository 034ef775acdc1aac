"""Requests generated from the OpenAPI document, valid and not, and signed URLs that have been altered."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import schemathesis

from taskstate import StateClient
from tests.proofs.scale import SCALE
from tests.support.app import STATE, App, ok, problem
from tests.support.server import serve

CONFIG = f"""
[generation]
max-examples = {15 * SCALE}

[parameters]
"path.store" = "DefaultStateStore"
"path.storeName" = "DefaultStateStore"
"header.X-Isolation-Key" = "fuzzed"
"query.wait" = 0

# A file's save has so many optional headers that few of its generated requests are valid in all of them.
[[operations]]
include-method = "PUT"
include-path-regex = "/blob$"
generation.max-examples = {150 * SCALE}
"""
REVOKE = "/api/v1/tokens/revoke"


def fuzz(server, *selection):
    token = server.token(isolation="*")
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/api/v1/openapi.json", *selection]
    command += ["--url", server.url, "--header", f"Authorization: Bearer {token}"]
    command += [
        "--checks",
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
    ]
    command += ["--phases", "examples,fuzzing" if SCALE == 1 else "examples,coverage,fuzzing"]
    command += ["--seed", "1", "--generation-database", "none", "--suppress-health-check", "all"]
    done = subprocess.run(command, cwd=server.folder, capture_output=True, text=True)
    print(done.stdout[-1500:])
    assert done.returncode == 0, done.stdout + done.stderr
    with StateClient(server.url, token) as client:
        assert client.token_info().name == "tester"  # a revoked token would have tested nothing but its refusal


def test_no_generated_request_gets_a_5xx_or_an_undocumented_answer(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with serve(tmp_path) as server:
        # Revoking has a run of its own. The fuzzer reuses ids from other answers, and would revoke its own token.
        fuzz(server, "--exclude-path", REVOKE)
        fuzz(server, "--include-path", REVOKE)
        assert server.blob_files(), "no request got as far as storage"
        assert server.run("check").returncode == 0 and "crashed" not in server.process.log.read_text()


@pytest.fixture
async def app(tmp_path):
    app = App(tmp_path)
    yield app
    await app.aclose()


async def test_a_signed_url_with_any_one_character_changed_is_refused_and_so_is_an_expired_one(app, api):
    await api.save_blob("a", b"secret")
    ticket = await api.begin("b")
    for method, url in (("GET", ok(await api.get(f"{STATE}/a/blob-url"))["url"]), ("PUT", ticket["url"])):
        for index in range(url.index("/storage/") + len("/storage/"), len(url)):
            altered = url[:index] + ("1" if url[index] == "0" else "0") + url[index + 1 :]
            response = await app.anonymous.request(method, altered, content=b"x", headers=ticket["headers"])
            assert problem(response)[0] == 403, altered
        app.clock.advance(900 if method == "GET" else 2700)
        assert "expired" in (await app.anonymous.request(method, url)).text
    assert await app.blob_keys() == ["state::a"]


async def test_an_upload_url_takes_only_well_formed_requests_and_only_while_open(app, api):
    ticket = await api.begin("a")
    entity = b'<!DOCTYPE a [<!ENTITY e "YQ==">]><BlockList><Latest>&e;</Latest></BlockList>'
    for suffix, body in [("", b"no blob type"), ("&comp=block&blockid=..%2C", b"x"), ("&comp=lease", b"x")] + [
        ("&comp=blocklist", body)
        for body in (entity, b"<BlockList>", b"<a/>", b'<?xml version="1.0" encoding="x"?><a/>')
    ]:
        assert problem(await app.anonymous.put(ticket["url"] + suffix, content=body)) == (400, "invalid_request")
    await app.send(ticket, b"first")
    assert (await app.anonymous.put(ticket["url"], content=b"second", headers=ticket["headers"])).status_code == 403
    ok(await api.complete("a", ticket))
    assert problem(await app.anonymous.put(ticket["url"], content=b"second", headers=ticket["headers"])) == (
        403,
        "forbidden",
    )
    assert (await api.get(f"{STATE}/a/blob")).content == b"first"


def test_a_blob_of_json_and_a_part_of_one_fit_the_document(tmp_path):
    with serve(tmp_path) as server, server.client() as client:
        client.store().upload("a", b'{"a": 1}', content_type="application/json")
        document = schemathesis.openapi.from_url(f"{server.url}/api/v1/openapi.json")
        for part, status in (({}, 200), ({"range": "bytes=-1"}, 206)):
            headers = {"authorization": f"Bearer {server.token()}"} | part
            response = httpx.get(f"{server.url}/api/v1{STATE}/a/blob", headers=headers)
            assert response.status_code == status
            document["/api/v1/stores/{store}/state/{id}/blob"]["GET"].validate_response(response)
