import base64
import json

import jwt
import pytest

from state.ports import Row, Write
from taskstate.protocol.errors import Misconfigured
from tests.support.app import LARGE, SIGNING_KEY, STATE, STORE, TASK, ok, problem

FORBIDDEN, UNAUTHORIZED = (403, "forbidden"), (401, "unauthorized")
SECRET = "the secret"


async def mint(app, api, **body):
    minted = ok(await api.post("/tokens", json=body))
    return minted, app.with_token(minted["token"])


@pytest.mark.parametrize("value", [SECRET, SECRET + LARGE], ids=["small", "large"])
@pytest.mark.parametrize(
    ("scopes", "sensitive"), [(["state:read", "state:write"], True), (["state:write", "sensitive:read"], False)]
)
async def test_no_response_shows_a_value_size_or_hash_without_the_scopes(app, value, scopes, sensitive):
    await app.api.save("a", value, sensitive=sensitive, tags={"k": "v"})
    api = app.caller(*scopes)
    entries = [ok(await api.patch(f"{STATE}/a", json={"ttl": 60}))]
    entries += [ok(await api.transact({"op": "patch", "id": "a", "ttl": 60}))["results"][0]["entry"]]
    if "state:read" in scopes:
        entries += [ok(await api.get(f"{STATE}/a")), ok(await api.get(f"{STORE}/references/state::a"))]
        entries += ok(await api.get(STATE, params={"values": "true"}))["items"]
        entries += [ok(await api.post(f"{STORE}/bulk/get", json={"ids": ["a"]}))["results"][0]["entry"]]
        entries += [ok(await api.transact({"op": "check", "id": "a"}))["results"][0]["entry"]]
        assert ok(await api.get(f"{STORE}/usage"))["items"][0]["expiring"] == {"entries": 1, "bytes": 0}
    for entry in entries:
        assert entry["redacted"] is True and entry["tags"] == {"k": "v"}
        assert not {"value", "size", "sha256"} & set(entry)
    assert await app.caller("state:read", "sensitive:read").value("a") == value


async def test_a_sensitive_blob_merge_and_increment_are_forbidden(app):
    await app.api.save_blob("file", sensitive=True)
    await app.api.save("n", 1, sensitive=True)
    api = app.caller("state:read", "state:write")
    routes = (f"{STATE}/file/{route}" for route in ("blob", "blob-url", "download"))
    for path in (*routes, f"{STORE}/references/state::file/blob"):
        assert problem(await api.get(path)) == problem(await api.get(path, headers={"range": "bytes=99-"})) == FORBIDDEN
    for change in ({"increment": 1}, {"merge": {}}):
        assert problem(await api.patch(f"{STATE}/n", json=change)) == FORBIDDEN
        assert problem(await api.transact({"op": "patch", "id": "n", **change})) == FORBIDDEN


async def test_each_operation_of_a_transaction_needs_its_own_scope(app):
    for operation in ({"op": "delete", "id": "b"}, {"op": "check", "id": "b"}):
        response = await app.caller("state:write").transact(
            {"op": "save", "id": "a", "value": 1}, operation, scope=TASK
        )
        assert (problem(response), response.json()["operationIndex"]) == (FORBIDDEN, 1)
    assert problem(await app.caller("state:read").transact({"op": "patch", "id": "a", "increment": 1})) == FORBIDDEN
    assert await app.row_keys() == []


async def test_a_reference_is_judged_on_its_full_key(app):
    entry = await app.caller(isolation="acme").save("a", 1, TASK)
    path = f"{STORE}/references/{entry['id'].upper()}"
    for api in (app.api, app.caller(isolation="zenith"), app.caller(isolation="acme", task="other")):
        assert problem(await api.get(path)) == FORBIDDEN
    assert ok(await app.caller(isolation="*", headers={"x-isolation-key": "acme"}).get(path))["value"] == 1
    assert problem(await app.api.get(f"{STORE}/references/a")) == (400, "invalid_key")


async def test_a_minted_token_is_no_wider_and_no_longer_lived(make_app):
    app = make_app("stateStores: {Video: {scopes: [EncodeWorker]}}")
    parent = app.caller("tokens:create", "state:read", name="Boss", isolation="acme", minutes=10)
    minted, child = await mint(app, parent, name="EncodeWorker", taskId="Job", validMinutes=60)
    assert (minted["scopes"], minted["isolationKey"], minted["taskId"]) == (["state:read"], "acme", "job")
    assert minted["name"] == "Boss/EncodeWorker"
    assert await child.ids(TASK) == []
    assert problem(await child.get("/stores/Video/tasks/job/state")) == problem(await child.get(STATE)) == FORBIDDEN
    for wider in ({"scopes": ["state:write"]}, {"scopes": ["*"]}, {"isolationKey": "zenith"}, {"isolationKey": "*"}):
        assert problem(await parent.post("/tokens", json=wider)) == FORBIDDEN
    assert problem(await app.caller(task="job").post("/tokens", json={"taskId": "other"})) == FORBIDDEN
    assert problem(await app.api.post("/tokens", json={"isolationKey": "acme"})) == FORBIDDEN
    assert (await mint(app, app.caller(task="job")))[0]["taskId"] == "job"
    assert (await mint(app, app.caller(isolation="*", headers={"x-isolation-key": "acme"})))[0][
        "isolationKey"
    ] == "acme"
    app.clock.advance(601)
    assert problem(await child.get(f"{TASK}/state")) == UNAUTHORIZED


async def test_revoking_reaches_minted_tokens_on_other_instances_within_a_minute(app):
    root = app.token()
    child, _ = await mint(app, app.with_token(root), scopes=["*"])
    grandchild, _ = await mint(app, app.with_token(child["token"]))
    other = app.another()
    ok(await other.with_token(grandchild["token"]).get("/stores"))
    ok(await app.api.post("/tokens/revoke", json={"id": child["id"]}))
    assert problem(await app.with_token(grandchild["token"]).get("/stores")) == UNAUTHORIZED
    app.clock.advance(30)
    assert problem(await other.with_token(grandchild["token"]).get("/stores")) == UNAUTHORIZED
    ok(await other.with_token(root).get("/stores"))


async def test_a_revocation_goes_once_its_token_has_expired(app, api):
    for minutes in (1, 10**5):
        ok(await api.post("/tokens/revoke", json={"token": (token := app.token(minutes=minutes))}))
    app.clock.advance(7 * 24 * 3600)
    ok(await api.post("/tokens/revoke", json={"token": app.token()}))
    assert problem(await app.with_token(token).get("/stores")) == UNAUTHORIZED
    assert len(await app.services.stores.control.scan("revoked::", limit=9)) == 2


async def test_during_a_rotation_the_first_key_signs_and_all_verify(app):
    new = "n" * 32
    old_token = app.token()
    rotating = app.another(settings={"TASKSTATE_SIGNING_KEYS": f"{new}, {SIGNING_KEY}"})
    minted, _ = await mint(rotating, rotating.with_token(old_token))
    rotated = app.another(settings={"TASKSTATE_SIGNING_KEYS": new})
    ok(await rotated.with_token(minted["token"]).get("/stores"))
    assert problem(await rotated.with_token(old_token).get("/stores")) == UNAUTHORIZED


@pytest.mark.parametrize("keys", ["", "short", "@Microsoft.KeyVault(SecretUri=https://vault.example/secrets/keys)"])
async def test_no_usable_signing_key_no_start(make_app, keys):
    with pytest.raises(Misconfigured, match="TASKSTATE_SIGNING_KEYS"):
        make_app(TASKSTATE_SIGNING_KEYS=keys)


async def test_forged_and_unsigned_tokens_are_refused(app):
    genuine = app.token("state:read")
    header, claims = jwt.get_unverified_header(genuine), jwt.decode(genuine, options={"verify_signature": False})

    def part(fields):
        return base64.urlsafe_b64encode(json.dumps(fields).encode()).decode().rstrip("=")

    head, _, signature = genuine.split(".")
    forgeries = [
        f"{head}.{part(claims | {'scopes': ['*']})}.{signature}",
        f"{part(header | {'alg': 'none'})}.{part(claims)}.",
        f"{part(header | {'kid': ['a']})}.{part(claims)}.{signature}",
        f"{part([])}.{part(claims)}.{signature}",
        genuine[:-4],
        jwt.encode(claims, "x" * 32, headers=header),
        jwt.encode(claims | {"aud": "another app"}, SIGNING_KEY, headers=header),
        jwt.encode({name: claims[name] for name in claims if name != "exp"}, SIGNING_KEY, headers=header),
    ]
    for token in forgeries:
        response = await app.with_token(token).get("/stores")
        assert (problem(response), response.headers["www-authenticate"]) == (UNAUTHORIZED, "Bearer")
    ok(await app.with_token(None, {"authorization": f"bearer  {genuine}"}).get("/stores"))


async def test_neither_revoking_nor_checking_reads_all_revocations(app, api, monkeypatch):
    control, rows = app.services.stores.control, []
    await app.services.stores.ready()
    old = [Row(f"revoked::{n:024x}", "revoked", b'{"at": 0, "by": "x"}') for n in range(100)]
    await control.commit("revoked", [Write(row.key, row, None) for row in old])
    scan = control.scan

    async def counted(*args, **options):
        rows.extend(found := await scan(*args, **options))
        return found

    monkeypatch.setattr(control, "scan", counted)
    ok(await api.post("/tokens/revoke", json={"token": (token := app.token())}))
    app.clock.advance(60)
    assert problem(await app.with_token(token).get("/stores")) == UNAUTHORIZED
    assert ok(await api.get("/tokens/self"))["scopes"] == ["*"] and len(rows) == 20


async def test_a_name_holds_the_whole_chain_and_an_id_is_revoked_in_any_case(app):
    api = app.caller(name="me")
    for name in ("eu", "worker"):
        minted = ok(await api.post("/tokens", json={"name": name, "scopes": ["*"]}))
        api = app.with_token(minted["token"])
    assert minted["name"] == "me/eu/worker"
    ok(await app.api.post("/tokens/revoke", json={"id": minted["id"].upper()}))
    assert (await api.get("/stores")).status_code == 401
