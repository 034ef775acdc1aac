"""Each check passes on a sound app, and fails on the fault that it is there to find."""

import asyncio
import re
from urllib.parse import urlsplit

import httpx
import pytest

from taskstate.client.http.credentials import Bearer
from taskstate.client.http.session import open_session
from taskstate.client.http.transport import Response
from taskstate.verify import running
from tests.support.app import ORIGIN, App, ok


class Platform:
    """The way to the app, and its triggers on Azure's schedule. Time passes only when a check sleeps."""

    def __init__(self, app):
        self.app = app
        self.dropped_header = None
        self.rewrite = lambda request: None
        """May change a request, or return the response to it."""
        self.plays = {"feed", "timer"}

    async def send(self, request):
        sent = httpx.Request(request.method, request.url, headers=request.headers, content=request.content)
        sent.headers.pop(self.dropped_header or "none", None)
        answer = self.rewrite(sent) or await self.app.anonymous.send(sent)
        echo = {"x-client-request-id": request.headers["x-client-request-id"]}
        return Response(answer.status_code, dict(answer.headers) | echo, answer.content)

    async def sleep(self, seconds):
        minute = self.app.clock.now() // 60_000
        self.app.clock.advance(seconds)
        if "feed" in self.plays:
            await self.app.feed()
        if "timer" in self.plays and self.app.clock.now() // 60_000 > minute:
            await self.app.sweep()
        await asyncio.sleep(0)

    async def verify(self, only=None):
        session = open_session(self, ORIGIN, Bearer(self.app.token(), None, None), None, 0, 60)
        others = {check.name for check in running.CHECKS if only not in (None, check.name)}
        return await running.verify(
            session, "DefaultStateStore", lambda: self.app.clock.now() / 1000, lambda _: None, others
        )


def without_header(name):
    return lambda platform: setattr(platform, "dropped_header", name)


def without_trigger(name):
    return lambda platform: platform.plays.remove(name)


def answering(method, url_pattern, status, **content):
    def rewrite(request):
        matches = request.method == method and re.search(url_pattern, str(request.url))
        return httpx.Response(status, **content) if matches else None

    return lambda platform: setattr(platform, "rewrite", rewrite)


def rewriting_urls(pattern, replacement):
    def rewrite(request):
        request.url = httpx.URL(re.sub(pattern, replacement, str(request.url)))

    return lambda platform: setattr(platform, "rewrite", rewrite)


def altering(name, alter):
    """Puts `alter(original, *arguments)` in the place of a method of the store's table."""

    async def apply(platform):
        table = (await platform.app.store()).records.table
        original = getattr(table, name)
        setattr(table, name, lambda *arguments, **options: alter(original, *arguments, **options))

    return apply


async def unsorted(scan, *arguments, **options):
    return sorted(await scan(*arguments, **options), key=lambda found: found.row.key[::-1])


async def half_applied(platform):
    async def send(request, send=platform.send):
        if request.content and b'"check"' in request.content:
            await platform.app.api.delete(request.url.replace("/transaction", "/state/b"))
        return await send(request)

    platform.send = send


async def overwriting_storage(platform):
    seen = set()

    def rewrite(request):
        again = request.url.path in seen and "/storage/" in request.url.path and request.method == "PUT"
        seen.add(request.url.path)
        return httpx.Response(201) if again else None

    platform.rewrite = rewrite


async def no_blob_events(platform):
    platform.app.services.triggers.blob_changed = lambda *_: asyncio.sleep(0)


FAULTS = {
    "values": (answering("GET", "value", 200, json={"value": [636341866924868900]}), "The value was"),
    "etags": (without_header("if-match"), "old etag was accepted"),
    "a transaction's rollback": (half_applied, r"The values was \[1, None\]"),
    "listing across partitions": (altering("scan", unsorted), "The listing was"),
    "reverse and one-level listing": (rewriting_urls("reverse=true", "reverse=false"), "The last two was"),
    "odd characters in ids": (rewriting_urls("/state/.*", "/state/same"), "What was listed was"),
    "percent signs in a path": (rewriting_urls("%25(?=41)", "%"), "the entry aa was .a%41."),
    "a blob": (answering("GET", "/storage/", 403, headers={"x-ms-error-code": "NoRole"}), "answered 403 NoRole"),
    "an upload in two blocks": (answering("PUT", "comp=block&", 403), "answered 403"),
    "an upload URL cannot overwrite": (overwriting_storage, "overwrite its file"),
    "a copy": (answering("GET", "/storage/", 200, content=b"other"), "differs from its source"),
    "attempts": (without_header("x-attempt"), "old attempt's write was accepted"),
    "locks": (answering("POST", "/release", 204), "released lock was accepted"),
    "idempotency keys": (without_header("idempotency-key"), "was 2, not 1"),
    "waiting": (answering("GET", "wait=", 404), "came back without it"),
    "steps": (answering("PUT", "step::", 201), "second result was accepted"),
    "sub-tasks": (without_header("x-attempt"), "canceled task's sub-task was accepted"),
    "a final failure": (answering("GET", "newestFirst", 200, json={"items": []}), "latest failures was"),
    "a blob event's arrival": (no_blob_events, "did not complete itself within 30 s"),
    "TTL": (without_trigger("timer"), "not deleted within 150 s"),
    "a task's cleanup": (without_trigger("feed"), "not deleted within 30 s"),
}


@pytest.fixture
async def platform(tmp_path):
    app = App(tmp_path)
    yield Platform(app)
    await app.aclose()


@pytest.mark.parametrize("check", [check.name for check in running.CHECKS])
async def test_a_check_fails_on_its_fault_and_still_cleans_up(platform, check):
    break_it, problem = FAULTS[check]
    if breaking := break_it(platform):
        await breaking
    failed, removal = await platform.verify(only=check)
    assert (failed.check, failed.ok, removal.ok) == (check, False, True)
    assert re.search(problem, failed.problem) and "sig=" not in failed.problem and failed.look_at


async def test_keys_that_cannot_be_removed_are_a_failure(platform):
    answering("POST", "bulk/delete", 200, json={})(platform)
    assert [result.ok for result in await platform.verify(only="etags")] == [True, False]


async def test_when_no_value_can_be_saved_nothing_else_is_tried(platform):
    without_header("authorization")(platform)
    assert [result.check for result in await platform.verify()] == ["values", running.REMOVAL.name]


async def test_a_sound_app_passes_and_is_left_as_it_was(make_app):
    app = make_app("stateStores: {DefaultStateStore: {concurrency: firstWrite, consistency: eventual}}")
    await app.api.save("taskstate-verify-theirs", 1)
    platform = Platform(app)
    if app.emulators:  # nothing else plays Event Grid there

        async def send(request, send=platform.send):
            response = await send(request)
            if request.content == b"arrived":
                await app.blob_event(urlsplit(request.url).path.partition("defaultstatestore/")[2])
            return response

        platform.send = send
    results = await platform.verify()
    failures = {result.check: result.problem for result in results if not result.ok}
    assert list(failures) == (["an upload URL cannot overwrite"] if app.emulators else []), failures
    assert all((result.request_units > 0) == bool(app.emulators) for result in results)
    assert await app.api.ids(kind="all") == ["taskstate-verify-theirs"]
    assert ok(await app.api.get("/tasks"))["items"] == []
    await app.sweep()
    assert await app.blob_names() == []
