"""Every route against every kind of token."""

import re

import pytest

from state.api.app import ENDPOINTS
from tests.api.access_rows import PUBLIC, TOKENS, gathered
from tests.support.app import App, ok

STORES = "stateStores: {Vault: {scopes: [Tester, other]}}"
TENANT_ROWS = "(isolation|tenant)::acme"
ROUTES = {row.route: row for row in gathered()}


@pytest.fixture
async def app(tmp_path):
    app = App(tmp_path, stores=STORES)
    yield app
    await app.aclose()


def test_every_route_has_a_row():
    assert sorted(row.route for row in gathered()) == sorted(f"{each.method} {each.path}" for each in ENDPOINTS)


async def prepare(app, route):
    """Puts in place what the route needs to succeed, and returns a function that sends it."""
    method, pattern = route.split()
    scope = "/stores/Vault" + ("/tasks/job" if re.search("taskId|fullKey", pattern) else "")
    await app.store()  # a route may open every store, and the first opening of one is noted in `control`
    await app.api.report("running")
    await app.api.save_blob("a", scope=scope)
    ticket = await app.api.begin("a", scope)
    await app.send(ticket, b"bytes")
    path = pattern.format(
        store="Vault",
        storeName="Vault",
        taskId="job",
        id="a",
        name="a",
        isolationKey="acme",
        fullKey="task::job::state::a",
        uploadId=ticket["uploadId"],
    )
    row = ROUTES[route]
    arguments = {"json": row.body} | (await row.prepare(app, scope) if row.prepare else {})
    return lambda api: api.request(method, path, **arguments)


async def snapshot(app, tenants="$^"):
    """Every row, but for those that match `tenants`."""
    tables = [(await app.store("Vault")).records.table, app.services.stores.control]
    return [
        found for table in tables for found in await table.scan("", limit=1000) if not re.match(tenants, found.row.key)
    ]


@pytest.mark.parametrize("route", ROUTES)
async def test_a_route_admits_exactly_the_tokens_that_it_should(app, route):
    row = ROUTES[route]
    for kind, (scopes, binding) in TOKENS.items():
        send = await prepare(app, route)
        before = await snapshot(app)
        response = await send(app.caller(*scopes, isolation=row.isolation, **binding))
        if kind in row.allowed:
            assert response.status_code == row.status if row.status else response.is_success, (kind, response.text)
        else:
            assert (response.status_code, await snapshot(app)) == (403, before), kind


@pytest.mark.parametrize("route", ROUTES)
async def test_a_route_needs_a_live_token(app, route):
    expired, revoked = app.token(minutes=1), app.token()
    ok(await app.api.post("/tokens/revoke", json={"token": revoked}))
    app.clock.advance(61)
    send = await prepare(app, route)
    for token in (None, "nonsense", expired, revoked):
        assert (await send(app.with_token(token))).status_code == (200 if PUBLIC in ROUTES[route].allowed else 401)


@pytest.mark.parametrize("route", [route for route in ROUTES if re.match(r"\w+ /(stores/|tasks)", route)])
async def test_a_route_shows_a_tenant_nothing_of_the_others_and_lets_it_change_nothing(app, route):
    send = await prepare(app, route)
    before = await snapshot(app, TENANT_ROWS)
    picking = {"x-isolation-key": "acme"}
    for api in (app.caller(isolation="acme"), app.caller(isolation="*", headers=picking)):
        response = await send(api)
        assert response.status_code in (200, 201, 204, 403, 404, 409, 412) and response.content != b"bytes"
        assert not re.search(r'"(id|isolationKey)":(null|"(state|task)::)', response.text)
    assert await snapshot(app, TENANT_ROWS) == before
    assert (await send(app.caller(isolation="zenith", headers=picking))).status_code == 403
    assert (await send(app.caller(headers=picking))).status_code == 403
    assert (
        await send(app.caller("state:read", "state:write", "state:delete", "tasks:read", "tasks:write", isolation="*"))
    ).status_code == 400
