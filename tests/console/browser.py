"""Headless Chromium, and the API as a test's own hands on the server."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode

import httpx
from playwright.sync_api import sync_playwright

from taskstate.protocol.deployment import CONSOLE_PATH
from taskstate.protocol.keys import exact, in_path

STORE = "DefaultStateStore"


@contextmanager
def chromium():
    program = os.environ.get("TASKSTATE_TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "The console's tests need Chromium on PATH, or named in TASKSTATE_TEST_CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


def address(url, screen="", **values):
    return f"{url}{CONSOLE_PATH}#/{screen}?{urlencode(values)}"


def values_in(url):
    return dict(parse_qsl(url.partition("?")[2]))


class Api:
    def __init__(self, url, token):
        self.http = httpx.Client(base_url=f"{url}/api/v1", headers={"authorization": f"Bearer {token}"}, timeout=120)

    def call(self, method, path, **options):
        response = self.http.request(method, path, **options)
        assert response.is_success, response.text
        return response

    def get(self, state_id, suffix="", **place):
        return self.http.get(entry_path(state_id, **place) + suffix, follow_redirects=True)

    def save(self, state_id, value, *, task=None, store=STORE, **fields):
        return self.call("PUT", entry_path(state_id, task, store), json={"value": value, **fields}).json()

    def save_many(self, values, *, task=None, **fields):
        scope = entry_path("any", task).rpartition("/state/")[0]
        items = [{"id": state_id, "value": value, **fields} for state_id, value in values.items()]
        for start in range(0, len(items), 1000):
            self.call("POST", f"{scope}/bulk/save", json={"items": items[start : start + 1000]})

    def upload(self, state_id, data, content_type, *, task=None, store=STORE, **query):
        path = entry_path(state_id, task, store) + "/blob"
        self.call("PUT", path, content=data, headers={"content-type": content_type}, params=query)

    def begin(self, task, lease=3600, **fields):
        return self.call("POST", f"/tasks/{in_path(task)}/attempts", json={"lease": lease, **fields}).json()["attempt"]

    def heartbeat(self, task, attempt, progress, message):
        body = {"progress": progress, "message": message}
        self.call("POST", f"/tasks/{in_path(task)}/heartbeat", json=body, headers={"x-attempt": str(attempt)})

    def report(self, task, status, **fields):
        self.call("PUT", f"/tasks/{in_path(task)}", json={"status": status, **fields})

    def task(self, task):
        return self.http.get(f"/tasks/{in_path(task)}").json()

    def subtask(self, parent, name):
        return self.call("PUT", f"/tasks/{in_path(parent)}/subtasks/{in_path(exact(name))}").json()["taskId"]

    def lock(self, task, name, worker):
        body = {"holder": worker, "worker": worker, "lease": 3600}
        return self.http.put(f"/stores/{STORE}/tasks/{in_path(task)}/locks/{in_path(name)}", json=body)


def entry_path(state_id, task=None, store=STORE):
    return f"/stores/{store}{f'/tasks/{in_path(task)}' if task else ''}/state/{in_path(state_id)}"


def names(within):
    """Of a table's rows."""
    return within.locator("tbody tr td:first-child a")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def answer(page, action, **fields):
    """Fills in the open dialog, by its labels, and says yes."""
    dialog = page.get_by_role("dialog")
    for label, value in fields.items():
        dialog.get_by_label(label.replace("_", " "), exact=True).fill(value)
    press(dialog, action)
    return dialog


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download")
    return download.value.suggested_filename, download.value.path().read_bytes()
