"""Whose state an address shows and a dialog changes, and who is signed in."""

from contextlib import contextmanager

from playwright.sync_api import expect

from taskstate import exact
from tests.console.browser import STORE, Api, address, answer, press, values_in

ADMIN = {"isolation": "*"}


@contextmanager
def other(server, tenant):
    with (api := Api(server.url, server.token(isolation=tenant))).http:
        yield api


def test_a_link_to_what_the_token_does_not_reach_says_so_and_shows_nothing_else(page, api, tenant, visit):
    api.save("a", "own")
    api.save("a", "own", task="job")
    for screen, values, reason in (
        ("browse", {"tenant": "zenith", "id": "a"}, "does not reach that tenant"),
        ("browse", {"tenant": "::", "id": "a"}, "does not reach that tenant"),
        ("task", {"tenant": "zenith", "id": "job"}, "does not reach that tenant"),
        ("task", {}, "The address names no task"),
        ("tasks", {"tenant": "*"}, "does not reach that tenant"),
        ("browse", {"tenant": tenant.upper(), "id": "a"}, "This tenant is spelt otherwise"),
        ("browse", {"store": "Archive", "id": "a"}, "does not reach that store"),
    ):
        visit(screen, **values)
        expect(page.get_by_role("main").get_by_role("heading")).to_contain_text(reason)
    for place in ({"task": "another"}, {}):
        visit("browse", binding={"task": "job"}, store=STORE, id="a", **place)
        expect(page.get_by_role("region", name="Details")).to_contain_text("The token reaches only the task")


def test_a_bound_users_links_open_the_same_for_an_admin(page, server, tenant, visit):
    spelt = f"Org {tenant}"
    with other(server, spelt) as api:
        api.save("note", "the tenant's", task=tenant)
    with other(server, None) as api:
        api.save("note", "no tenant's", task=tenant)
    visit("tasks", binding={"isolation": spelt})
    page.get_by_role("link", name=tenant).click()
    page.get_by_role("link", name="note").click()
    page.locator("pre").wait_for()
    copied = values_in(page.url)
    assert copied == {"store": STORE, "tenant": spelt, "task": tenant, "id": "note"}
    visit("browse", binding=ADMIN, **copied)
    expect(page.locator("pre")).to_have_text('"the tenant\'s"')

    visit("tasks", scopes=["tasks:read"], binding=ADMIN, tenant=spelt)
    page.get_by_role("link", name=tenant).click()
    expect(page.get_by_role("region", name="Status")).to_be_visible()


def test_a_tenant_that_is_typed_but_not_applied_lets_nothing_act_and_a_mistyped_one_is_not_made(
    page, api, tenant, visit
):
    api.save("order::1", 1)
    visit("browse", binding=ADMIN, tenant=tenant, id="order::")
    delete = page.locator("button", has_text="Delete all under it")
    page.get_by_label("Tenant").fill(f"{tenant}x")
    assert delete.evaluate("button => !!button.closest('[inert]')")
    page.get_by_label("Tenant").fill(tenant)
    assert not delete.evaluate("button => !!button.closest('[inert]')")

    for field, typed, warning in (
        ("Task", "jbo", "There is no such task"),
        ("Tenant", f"{tenant}x", "There is no tenant"),
    ):
        page.get_by_label("Task").fill("")
        page.get_by_label(field).fill(typed)
        press(page, "Apply")
        expect(page.get_by_text(warning)).to_be_visible()
        expect(page.get_by_role("button", name="New value")).to_have_count(0)


def test_every_dialog_and_a_narrow_window_name_whose_state_it_is(page, api, tenant, visit):
    api.save("step::a", 1, task="job")
    api.lock("job", "part", "host-3")
    api.report("done", "failed")
    page.set_viewport_size({"width": 360, "height": 700})
    for screen, values, labels in (
        ("browse", {"task": "job", "id": "step::"}, ["New value", "Upload a file", "Delete all under it"]),
        ("browse", {"task": "job", "id": "step::a"}, ["Edit", "TTL and tags", "Delete"]),
        ("task", {"id": "job"}, ["Complete", "Cancel", "Remove", "Break", "Forget"]),
        ("task", {"id": "done"}, ["Reopen", "Change deadline"]),
    ):
        visit(screen, **values)
        expect(page.get_by_role("complementary").get_by_text(f"Tenant {tenant}")).to_be_in_viewport()
        for label in labels:
            press(page, label)
            store = STORE if screen == "browse" or label in ("Break", "Forget") else "All stores"
            owner = page.get_by_role("dialog").locator(".owner dd")
            expect(owner).to_have_text([store, tenant, values.get("task", values["id"])])
            press(page, "Close")


def test_a_dialog_does_not_pass_to_the_next_token(page, server, api, tenant, visit):
    visit("browse")
    press(page, "New value")
    page.get_by_label("Key", exact=True).fill("a")
    page.goto(address(server.url, "browse", token=server.token(isolation=f"{tenant}2")))
    page.get_by_text(f"Tenant {tenant}2").wait_for()
    expect(answer(page, "Save", Value="1")).to_contain_text("does not reach that tenant")


def test_any_spelling_of_a_tenant_a_task_and_a_subtask_works_in_every_screen(page, server, tenant, visit):
    spelt, root, name = exact(f"{tenant}::A&b=#"), "run/7 ?100%+ü:", "Part::subtask::~exact~ &id=1"
    with other(server, spelt) as api:
        part = api.subtask(api.subtask(root, "Mid"), name)
        api.save(f"step::{exact('Fetch: A')}", {"n": 1}, task=part)
        api.report(part, "failed", failure="no input")
        whole = f"{root} › Mid › {name}"
        visit("", binding=ADMIN, tenant=spelt)
        page.get_by_role("region", name="By task").get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"{name}Failed")
        page.get_by_role("link", name=root, exact=True).click()
        for below in ("Mid", name):
            page.get_by_role("region", name="Sub-tasks").get_by_role("link", name=below, exact=True).click()
        page.get_by_role("link", name='{"n":1}').click()
        page.reload()
        expect(page.get_by_role("treeitem", selected=True)).to_contain_text("Fetch: A")
        page.get_by_role("link", name="Tasks").click()
        page.get_by_role("link", name=whole).click()
        press(page, "Reopen")
        expect(page.get_by_role("dialog").locator(".owner dd")).to_have_text(["All stores", f"{tenant}::A&b=#", whole])
        expect(answer(page, "Reopen the task")).to_be_hidden()
        assert api.task(part)["status"] == "running"

    visit(binding={"isolation": spelt, "task": part})
    page.get_by_role("link", name="Mid", exact=True).click()
    expect(page.get_by_text("This token cannot list them")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)


def test_a_tab_takes_anothers_token_only_when_told_to_and_stays_signed_out(page, server, tenant, visit):
    visit(binding=ADMIN | {"name": "admin"})
    tab = page.context.new_page()
    tab.goto(address(server.url, token=server.token(isolation=tenant)))
    press(tab, "Sign out")
    tab.reload()
    expect(tab.get_by_text("As in another tab: Any tenant · all scopes")).to_be_visible()
    assert tab.evaluate("sessionStorage.length") == 0
    press(tab, "Continue as admin")
    press(tab, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_token_whose_tenant_is_spelt_otherwise_can_be_signed_out(page, server, api, tenant):
    api.save("a", 1)
    page.goto(address(server.url, token=server.token(isolation=tenant.upper())))
    expect(page.get_by_text("differs only in letter case")).to_be_visible()
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
