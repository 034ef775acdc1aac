"""Fills a server with made-up data and takes a picture of each screen, in light, dark and narrow.

python -m tests.console.screenshots FOLDER
"""

import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from taskstate import StateClient, Step, Superseded, TaskFailed
from tests.console.browser import STORE, Api, address, chromium, press
from tests.support.processes import eventually
from tests.support.server import serve

STORES = "stateStores: {Media: {}, Sessions: {}}"
MB, HOUR, DAY = 1_000_000, 3600, 86400
CHART = b"""<svg xmlns="http://www.w3.org/2000/svg" width="480" height="220">
<rect width="480" height="220" fill="#fff"/>
<path d="M20 190l70-40 70 15 70-70 70 20 70-60 90-25" fill="none" stroke="#4f56e0" stroke-width="4"/></svg>"""
ORDER = {
    "status": "open",
    "customerId": 636341866924868914,
    "total": 1249.5,
    "shipping": {"method": "express", "country": "NL", "trackingNumber": None},
    "lines": [{"sku": "DSK-140-OAK", "quantity": 1}, {"sku": "LMP-020", "quantity": 2}],
    "gift": False,
}
# Tenant, id, status, progress, message, megabytes.
TASKS = [
    ("acme", "export-orders-2026-12", "stale", 0.62, "page 31 of 50", 58),
    ("zenith", "transcode-4817", "stale", 0.18, "1080p, segment 9 of 50", 84),
    ("orbit", "reindex-catalog", "stale", 0.91, "merging shards", 12),
    ("acme", "import-products", "running", 0.44, "row 88,000 of 200,000", 27),
    ("acme", "embed-docs-311", "running", 0.76, "batch 38 of 50", 19),
    ("zenith", "transcode-4821", "running", 0.33, "720p, segment 16 of 48", 41),
    ("orbit", "nightly-rollup", "running", 0.08, "reading events", 3),
    ("acme", "invoice-run-1204", "failed", 0.57, "invoice 684 of 1,200", 9),
    ("orbit", "sync-crm", "canceled", 0.21, "accounts", 1),
    ("orbit", "backfill-2025", "created", None, None, 2),
    *(("zenith", f"transcode-48{n:02}", "succeeded", 1, "done", 6) for n in range(9)),
]
STORY = "statements-2026-12"
VIEWS = {
    "story": ("task", {"tenant": "acme", "id": STORY}),
    "subtask": ("task", {"tenant": "acme", "id": f"{STORY}::subtask::account-0017"}),
    "failed": ("tasks", {"status": "failed"}),
    "overview": ("", {}),
    "tasks": ("tasks", {}),
    "task": ("task", {"tenant": "acme", "id": "export-orders-2026-12"}),
    "task-failed": ("task", {"tenant": "acme", "id": "invoice-run-1204"}),
    "browser": ("browse", {}),
    "value": ("browse", {"tenant": "acme", "id": "order::1003"}),
    "folder": ("browse", {"tenant": "acme", "id": "order::"}),
    "filtered": ("browse", {"tenant": "acme", "where": "total > 500, status = open"}),
    "csv": ("browse", {"tenant": "acme", "id": "reports::q4 revenue.csv"}),
    "image": ("browse", {"tenant": "acme", "id": "reports::trend.svg"}),
    "sensitive": ("browse", {"tenant": "acme", "id": "settings::payment-gateway"}),
    "doubtful-csv": ("browse", {"tenant": "acme", "id": "reports::amounts.csv"}),
    "empty": ("", {"tenant": "newcomer"}),
    "out-of-reach": ("browse", {"tenant": "acme", "store": "Archive"}),
}
DIALOGS = {
    "value": ["Edit", "TTL and tags", "Upload a file"],
    "task": ["Cancel", "Remove"],
    "task-failed": ["Change deadline"],
    "story": ["Forget", "Traceback"],
    "folder": ["Delete all under it"],
}
TYPED = {"Change deadline": ("Duration", "7d"), "Cancel": ("Clean up after", "2w")}
LOOKS = {"light": (1360, 1016, "light"), "dark": (1360, 1016, "dark"), "narrow": (400, 820, "light")}


def work(seconds, result):
    time.sleep(seconds)
    return result


def tell_story(client, api):
    """A task whose first attempt fails, whose second is taken over, and whose third waits for its sub-tasks."""
    task = client.store().task(STORY)
    with suppress(TaskFailed), task.running(worker="worker-2:4187") as job:
        job.step("list accounts", work, 1.1, {"accounts": 240, "currency": "EUR"})
        job.step("fetch balances", work, 2.2, {"rows": 18_204})
        time.sleep(1)
        raise TaskFailed("The rates service did not answer in time.")
    time.sleep(0.8)
    with suppress(Superseded), task.running(worker="worker-4:3022") as job:
        job.step("fetch rates", work, 1.4, {"USD": 1.0842, "GBP": 0.8317})
        job.step_file(
            Step("render cover", content_type="application/pdf"), lambda file: file.write(work(0.9, bytes(48_200)))
        )
        time.sleep(0.7)
        attempt = api.begin(STORY, worker="worker-1:5240")
    job = client.store().task(STORY, attempt=attempt)
    parts = job.step("split by account", lambda: len([job.subtask(f"account-{n:04}") for n in range(240)]))
    for number in range(parts - 40):
        part = f"{STORY}::subtask::account-{number:04}"
        if number in (17, 112) or number > 187:
            api.heartbeat(part, api.begin(part, worker=f"worker-{number % 4 + 1}:5{number:03}"), 0.4, "page 2 of 5")
        if number <= 187:
            failure = {17: "The account has no postal address.", 112: "MemoryError"}.get(number)
            api.report(part, "failed" if failure else "succeeded", failure=failure)
    api.heartbeat(STORY, attempt, 0.78, "186 of 240 statements")


def fill(server):
    tenants = {key: Api(server.url, server.token(name="worker", isolation=key)) for key in ("acme", "zenith", "orbit")}
    acme, chance = tenants["acme"], random.Random(1)
    for number, (tenant, task, status, progress, message, size) in enumerate(TASKS):
        api, store = tenants[tenant], "Media" if "transcode" in task else STORE
        api.save("checkpoint", {"page": 31}, task=task, store=store)
        for part in range(3):
            api.upload(f"part::{part:04}", bytes(size * MB // 3), "application/octet-stream", task=task, store=store)
        api.upload("summary.csv", b"rows,errors\n1,0\n", "text/csv", task=task, store=store, keepAfterTask=True)
        if status != "created":
            attempt = api.begin(
                task, 5 if status == "stale" else HOUR, worker=f"worker-{number % 4 + 1}:{4100 + number}"
            )
            api.heartbeat(task, attempt, progress, message)
        if status in ("failed", "canceled", "succeeded"):
            failure = "TimeoutError: the tax service did not answer" if status == "failed" else None
            api.report(task, status, failure=failure, cleanupStateAfterSeconds=HOUR // 2 + number % 3 * 16 * HOUR)
    acme.lock("export-orders-2026-12", "part::0003", "worker-1:4100")

    statuses = ["open", "paid", "shipped"]
    orders = {f"order::{n}": ORDER | {"status": statuses[n % 3], "total": n * 37 % 900} for n in range(1001, 1400)}
    acme.save_many(orders, ttl=20 * DAY)
    acme.save("order::1003", ORDER, ttl=6 * DAY, tags={"region": "eu", "channel": "web"})
    acme.save_many({f"customer::{n}::address": {"city": "Utrecht"} for n in range(40, 90)})
    acme.save("settings::payment-gateway", {"key": "not a real one"}, sensitive=True)
    rows = [
        f"2026-12-{n % 28 + 1:02},{chance.choice(['EU', 'US', 'APAC'])},{n * 7 % 90},{n * 91.5}" for n in range(900)
    ]
    acme.upload("reports::Q4 revenue.csv", "\n".join(["day,region,orders,revenue", *rows]).encode(), "text/csv")
    acme.upload("reports::amounts.csv", "Beträge\n12,50\n3,20\n".encode("cp1252"), "text/csv")
    acme.upload("reports::trend.svg", CHART, "image/svg+xml")
    for name, size, ttl in [("a", 30, -1), ("b", 28, -1), ("c", 24, 20 * DAY), ("d", 11, 90 * DAY), ("e", 29, 3 * DAY)]:
        tenants["zenith"].upload(f"masters::{name}.mov", bytes(size * MB), "video/quicktime", store="Media", ttl=ttl)
    for size in (7, 8):
        tenants["orbit"].upload("cache", bytes(size * MB), "application/octet-stream", store="Sessions", ttl=HOUR)
    with StateClient(server.url, server.token(name="worker", isolation="acme")) as client:
        tell_story(client, acme)
    eventually(lambda: tenants["orbit"].task("reindex-catalog")["stale"], "the leases to run out")


def photograph(server, folder):
    token = server.token(name="operator", isolation="*")
    with chromium() as browser:
        for look, (width, height, scheme) in LOOKS.items():
            size = {"width": width, "height": height}
            page = browser.new_page(viewport=size, color_scheme=scheme, reduced_motion="reduce")

            def take(name, page=page, look=look):
                page.wait_for_function("() => !/Loading|counting/.test(document.body.textContent)")
                page.screenshot(path=folder / f"{name}-{look}.png", full_page=not page.query_selector("dialog"))

            page.goto(address(server.url))
            page.get_by_label("Token").wait_for()
            take("sign-in")
            for name, (screen, values) in VIEWS.items():
                page.goto("about:blank")
                page.goto(address(server.url, screen, token=token, **values))
                page.locator(".shell").wait_for()
                take(name)
                for label in DIALOGS.get(name, []):
                    if (button := page.get_by_role("button", name=label).first).is_visible():
                        button.click()
                        page.get_by_role("dialog").wait_for()
                        if label in TYPED:
                            page.get_by_label(TYPED[label][0], exact=True).last.fill(TYPED[label][1])
                        take(f"{name}-{label.split()[0].lower()}")
                        press(page, "Close")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "state-stores.yaml").write_text(STORES)
        with serve(Path(scratch)) as running:
            fill(running)
            photograph(running, Path(sys.argv[1]))
