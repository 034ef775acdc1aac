"""Files up and down: directly, behind a TLS proxy, and with Blob Storage on another origin."""

import asyncio
import hashlib
import random
import re
import threading
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from rehearsal.emulators import deployed_cors_rule
from tests.client.proxy import proxy_to, self_signed
from tests.console.browser import Api, address, answer, downloaded, press
from tests.support import emulators
from tests.support.server import serve

THREE_BLOCKS = random.Random(1).randbytes(17 * 2**20)


def upload(page, folder, name, data):
    (folder / name).write_bytes(data)
    press(page, "Upload a file")
    page.get_by_label("File", exact=True).set_input_files(folder / name)
    return answer(page, "Upload")


def round_trip(page, api, folder, name, data):
    expect(upload(page, folder, name, data)).to_be_hidden()
    page.get_by_role("heading", name=name).wait_for()
    (entry,) = api.call("GET", "/stores/DefaultStateStore/state", params={"reverse": True, "limit": 1}).json()["items"]
    assert (entry["segments"], entry["sha256"]) == ([name], hashlib.sha256(data).hexdigest())
    assert downloaded(page)[1] == data
    return entry


@contextmanager
def tls_proxy(upstream, folder):
    """On a loop of its own, since Playwright holds this thread's."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    running = proxy_to(upstream, tls=self_signed(folder / "proxy.pem"))
    try:
        yield asyncio.run_coroutine_threadsafe(running.__aenter__(), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(running.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def test_an_upload_outlasts_a_dropped_block_and_its_url_and_takes_any_file(page, api, visit, tmp_path):
    def drop_and_let_an_hour_pass(route):
        page.evaluate("() => { const now = Date.now; Date.now = () => now() + 3_600_000 }")
        route.abort()

    visit("browse")
    page.route(re.compile("comp=block&"), drop_and_let_an_hour_pass, times=1)
    with page.expect_response(re.compile("/renew$")):
        assert round_trip(page, api, tmp_path, "A movie.mp4", THREE_BLOCKS)["contentType"] == "video/mp4"
    round_trip(page, api, tmp_path, "b::empty", b"")
    expect(page.get_by_text("This file is empty")).to_be_visible()


def test_an_upload_shows_its_progress_and_stopping_it_leaves_nothing(page, api, visit, tmp_path):
    visit("browse")
    page.route(re.compile("blockid=MDAwMDAy"), lambda route: None)  # the third block never leaves
    with page.expect_response(re.compile("/uploads$")) as begun:
        dialog = upload(page, tmp_path, "a", THREE_BLOCKS)
    expect(dialog).to_contain_text("16.8 MB of 17.8 MB")
    expect(dialog.get_by_role("progressbar")).to_be_visible()
    with page.expect_response(re.compile(begun.value.json()["uploadId"] + "$")) as aborted:
        press(dialog, "Stop")
    assert (aborted.value.request.method, aborted.value.status) == ("DELETE", 200)
    assert api.get("a").status_code == 404


def test_behind_a_tls_proxy_with_no_public_url(page, server, api, tenant, tmp_path):
    origins = set()
    page.on("request", lambda request: origins.add(re.match(r"\w+://[^/]+", request.url)[0]))
    with tls_proxy(server.url, tmp_path) as proxy:
        page.goto(address(proxy.url, "browse", token=server.token(isolation=tenant)))
        round_trip(page, api, tmp_path, "a.bin", THREE_BLOCKS)
        assert origins == {proxy.url}
        assert [request.method for request in proxy.requests if "/storage/" in request.path] == 4 * ["PUT"] + ["GET"]


def test_on_azure_under_the_cors_rule_that_deploy_sets(page, tmp_path):
    with (
        emulators.running(tmp_path) as azure,
        serve(tmp_path, settings=azure.settings) as server,
        (api := Api(server.url, server.token())).http,
    ):
        page.goto(address(server.url, "browse", token=server.token()))
        expect(upload(page, tmp_path, "a.txt", b"text")).to_contain_text(f"CORS rules allow {server.url}")
        press(page, "Close")

        with azure.blob_service() as storage:
            storage.set_service_properties(cors=[deployed_cors_rule(server.url)])
        assert round_trip(page, api, tmp_path, "b.html", b"<p>text")["contentType"] == "text/html"
        expect(page.locator("pre")).to_have_text("<p>text")
        round_trip(page, api, tmp_path, "c.bin", THREE_BLOCKS)


@pytest.mark.parametrize("backend", ["embedded", "azure"])
def test_a_value_past_the_body_limit_is_saved_shown_and_edited(page, tmp_path, backend):
    bodies, text = [], '"%s"' % ("x" * 1_100_000)
    page.on("request", lambda request: "/api/v1/" in request.url and bodies.append(request.post_data_buffer))
    with ExitStack() as stack:
        azure = stack.enter_context(emulators.running(tmp_path)) if backend == "azure" else None
        settings = {"TASKSTATE_BODY_LIMIT_BYTES": "65536"} | (azure.settings if azure else {})
        server = stack.enter_context(serve(tmp_path, settings=settings))
        if azure:
            with azure.blob_service() as storage:
                storage.set_service_properties(cors=[deployed_cors_rule(server.url)])
        page.goto(address(server.url, "browse", token=server.token()))
        press(page, "New value")
        expect(answer(page, "Save", Key="a", Value=text)).to_be_hidden()
        assert downloaded(page) == ("a.json", text.encode())
        press(page, "Edit")
        expect(answer(page, "Save", Value=text.replace("x", "y"))).to_be_hidden()
        assert stack.enter_context(server.client()).store().value("a") == "y" * 1_100_000
    assert [(body[:2], len(body) < 1000) for body in bodies if body] == [(b"\x1e{", True)] * 4
