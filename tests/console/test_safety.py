"""Signing in, what a token may do, and content that must stay inert."""

import re
import sys

import httpx
from playwright.sync_api import expect

from taskstate.protocol.deployment import CONSOLE_PATH
from tests.console.browser import address, answer, downloaded, press

MARKUP = "<img src=x onerror=\"document.title='ran'\">"
SCRIPT = "<script>document.title = 'ran'; localStorage.ran = 1</script>"
SVG = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{SCRIPT}</svg>'

# Stands in for a browser: it notes its arguments, and where they lead.
BROWSER = """
import sys, httpx
wrong = httpx.get(sys.argv[1] + "x", trust_env=False)
open("arguments", "w").write(f"{sys.argv[1]} {wrong.status_code}")
open("location", "w").write(httpx.get(sys.argv[1], trust_env=False).headers["location"])
"""


def buttons(page):
    return page.get_by_role("main").get_by_role("button")


def test_the_command_signs_in_and_the_token_stays_out_of_arguments_addresses_and_logs(page, server, tmp_path):
    (tmp_path / "browser.py").write_text(BROWSER)
    opened = server.run("console", BROWSER=f"{sys.executable} {tmp_path / 'browser.py'} %s")
    assert opened.stdout.decode() == f"Opened {server.url}{CONSOLE_PATH}\n", opened.stderr
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{43} 404", (server.folder / "arguments").read_text())
    remote = {"TASKSTATE_URL": f"{server.url}/api/v1/", "TASKSTATE_TOKEN": server.token()}
    printed = server.run("console", "--print-url", **remote).stdout.decode().strip()
    assert server.run("console", "--print-url", TASKSTATE_TOKEN="a.b.c").returncode == 5

    origins = set()
    page.on("request", lambda request: origins.add(request.url.partition("/api/")[0]))
    for url, tenant in (((server.folder / "location").read_text(), "*"), (printed, "::")):
        page.goto(url)
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        assert page.url == f"{server.url}{CONSOLE_PATH}#/?tenant={tenant}"
        press(page, "Sign out")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    log = server.process.log.read_text()
    assert origins == {server.url} and server.url + CONSOLE_PATH in log and "eyJhbGci" not in log


def test_a_pasted_token_signs_in_to_the_view_that_was_asked_for_and_in_new_tabs_until_it_ends(
    page, server, api, tenant
):
    api.save("a", "here")
    page.goto(f"{server.url}/#/browse?id=a")
    for wrong, message in (("“token”", "This is not a token"), ("a.b.c", "not a JWT")):
        page.get_by_label("Token").fill(wrong)
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text(message)
    token = server.token(isolation=tenant)
    page.get_by_label("Token").fill(f' Bearer "{token}" ')
    press(page, "Sign in")
    expect(page.locator("pre")).to_have_text('"here"')

    tab = page.context.new_page()
    tab.goto(page.url)
    press(tab, "Continue as tester")
    expect(tab.locator("pre")).to_have_text('"here"')
    press(page, "Edit")
    api.call("POST", "/tokens/revoke", json={"token": token})
    dialog = answer(page, "Save", Value='"my work"')
    expect(dialog).to_contain_text("Copy what you typed")
    expect(dialog.get_by_label("Value")).to_have_value('"my work"')
    # The tab's own wait may have met the revocation already, and then it has no Refresh.
    tab.get_by_role("button", name="Refresh", exact=True).evaluate_all("found => found.forEach((one) => one.click())")
    expect(tab.get_by_role("alert")).to_contain_text("revoked")


def test_only_what_the_token_allows_is_offered(page, api, visit):
    api.save("a::b", 1, task="job")
    api.lock("job", "part", "host-3")
    for scopes, on_entry, on_task in (
        ([], [], []),
        (["state:write"], ["Upload a file", "New value", "Edit", "TTL and tags"], []),
        (["state:delete"], ["Delete"], []),
        (["tasks:write"], [], ["Complete", "Cancel", "Break"]),
    ):
        visit("task", scopes=["state:read", "tasks:read", *scopes], id="job")
        page.get_by_text("Last heartbeat").wait_for()
        page.get_by_text("host-3").wait_for()
        assert buttons(page).all_text_contents() == on_task
        page.get_by_role("link", name="a::b").click()
        page.locator("pre").wait_for()
        assert sorted(buttons(page).all_text_contents()) == sorted(["Apply", "Download", "Refresh", *on_entry])

    visit(scopes=["state:read"])
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Overview", "Browser"])
    visit(binding={"task": "job"})
    page.get_by_text("host-3").wait_for()
    expect(buttons(page)).to_have_text(["Complete", "Cancel"])
    visit(scopes=["state:read"], binding={"isolation": "*"})
    expect(page.get_by_text("Choose a tenant")).to_be_visible()


def test_sensitive_content_shows_only_on_a_click(page, api, visit):
    api.save("key", "s3cret", sensitive=True)
    api.upload("file", b"s3cret", "text/plain", sensitive=True)
    visit("browse")
    for key in ("key", "file", "key"):
        page.get_by_role("treeitem", name=key).click()
        page.get_by_role("heading", name=key, exact=True).wait_for()
        expect(page.get_by_text("It stays hidden until you ask")).to_be_visible()
        assert "s3cret" not in page.content() and "Edit" not in buttons(page).all_text_contents()
        press(page, "Show it")
        expect(page.locator("pre")).to_contain_text("s3cret")
    visit("browse", scopes=["state:read"], id="key")
    expect(page.get_by_text("Reading it needs a token with sensitive:read")).to_be_visible()
    expect(buttons(page)).to_have_text(["Apply", "Refresh"])


def test_markup_stays_text_and_a_stored_page_never_runs(page, server, api, visit):
    api.heartbeat(MARKUP, api.begin(MARKUP, worker=MARKUP), 0.5, MARKUP)
    api.save(MARKUP, {MARKUP: MARKUP}, task=MARKUP, tags={"t": MARKUP})
    visit("tasks")
    expect(page.get_by_text(MARKUP)).to_have_count(3)
    page.get_by_role("link", name=MARKUP).click()
    page.get_by_role("region", name="Entries").get_by_role("link", name=MARKUP).click()
    expect(page.locator("pre")).to_contain_text("<img src=x")
    assert page.locator("main img").count() == 0

    for name, content, content_type in (("page.html", SCRIPT, "text/html"), ("image.svg", SVG, "image/svg+xml")):
        api.upload(name, content.encode(), content_type)
        visit("browse", id=name)
        if content_type == "text/html":
            expect(page.locator("pre")).to_have_text(SCRIPT)
        else:
            expect(page.locator("main img")).to_have_attribute("src", re.compile("^data:"))
        assert downloaded(page) == (name, content.encode())
        for response in (api.get(name, "/blob"), httpx.get(api.get(name, "/blob-url").json()["url"])):
            assert response.text == content and response.headers["content-security-policy"] == "sandbox"
        assert page.evaluate("[document.title, localStorage.ran]") == ["Browser · taskstate", None]


def test_a_server_that_does_not_answer_is_reported_and_can_be_tried_again(page, api, visit):
    api.save("a", 1)
    page.route("**/children*", lambda route: route.abort(), times=1)
    visit("browse")
    expect(page.get_by_text("The server did not answer. Check that it is running.")).to_be_visible()
    press(page, "Try again")
    expect(page.get_by_role("treeitem")).to_have_count(1)

    page.clock.install()
    visit("tasks")
    page.get_by_text("No tasks yet").wait_for()
    page.route(re.compile(r"/v1/tasks\?"), lambda route: None)  # it hangs
    with page.expect_request(re.compile(r"/v1/tasks\?")):
        page.clock.fast_forward(30_000)
    page.clock.fast_forward(30_000)
    expect(page.get_by_text("This is out of date. The server did not answer.")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_switched(page, server, visit):
    page.emulate_media(color_scheme="dark")
    visit()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")
    press(page, "Theme")
    page.goto(address(server.url, "tasks"))
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_only_the_consoles_own_files_are_served_and_under_a_strict_policy(server):
    with httpx.Client(base_url=server.url) as http:
        for start in ("/", "/console", "/api/console"):
            response = http.get(start, follow_redirects=True)
            assert response.url == server.url + CONSOLE_PATH
        policy = dict(rule.split(" ", 1) for rule in response.headers["content-security-policy"].split("; "))
        assert (policy["default-src"], policy["script-src"], policy["connect-src"]) == ("'none'", "'self'", "'self'")
        for name in ("%2E%2E/routes.py", "api", "api/types.d.ts", "%00"):
            assert http.get(CONSOLE_PATH + name).status_code == 404


def test_a_second_load_asks_only_for_the_page_and_no_other_versions_files_are_served(page, server, visit):
    visit()
    visit("tasks")
    loaded = page.evaluate("performance.getEntriesByType('resource').map((file) => file.toJSON())")
    files = [file for file in loaded if file["name"].endswith((".js", ".css"))]
    assert len(files) > 50 and [file["name"] for file in files if file["transferSize"]] == []
    assert httpx.get(server.url + CONSOLE_PATH).headers["cache-control"] == "no-store"
    assert httpx.get(re.sub(r"/[0-9a-f]{16}/", f"/{16 * '0'}/", files[0]["name"])).status_code == 404
