"""The browser of keys, and an entry."""

import base64
import re

from playwright.sync_api import expect

from tests.console.browser import answer, downloaded, entry_path, press

EXACT = '{"2":636341866924868914,"1":[0.10000000000000000001,1E+400,{}],"value":"a \\"}, b"}'
PIXEL = base64.b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")


def keys(page):
    return page.get_by_role("treeitem").filter(visible=True).locator(".text")


def test_the_tree_loads_a_level_and_a_page_at_a_time_and_works_by_keyboard(page, api, visit):
    api.save_many({f"log::{n:03}": n for n in range(150)} | {"order::7::Lines": 1, "order::8": 2, "top": 3})
    listings = []
    page.on("request", lambda request: "/children" in request.url and listings.append(request.url))
    visit("browse")
    expect(keys(page)).to_have_text(["log", "order", "top"])
    assert len(listings) == 1

    page.get_by_label("Value").focus()
    for key in ("Tab", "Tab", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    expect(keys(page)).to_have_text(["log", "order", "7", "8", "top"])
    for key in ("ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(keys(page)).to_have_count(6)
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="order::7::Lines")).to_be_visible()
    assert len(listings) == 3

    page.reload()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("Lines")
    page.get_by_role("treeitem", name="log").click()
    expect(keys(page)).to_have_count(106)
    page.get_by_role("treeitem", name="Show more").click()
    expect(keys(page)).to_have_count(156)
    expect(page.get_by_role("treeitem", name=re.compile("^100 "))).to_be_focused()

    press(page, "Delete all under it")
    expect(page.get_by_role("dialog")).to_contain_text("This deletes 150 entries")
    assert api.get("log::000").status_code == 200
    answer(page, "Delete 150 entries")
    expect(keys(page)).to_have_text(["order", "7", "Lines", "8", "top"])


def test_filters_on_tags_and_values(page, api, visit):
    api.save("order::1", {"status": "open", "id": 636341866924868914}, tags={"region": "eu, north"})
    api.save("order::2", {"status": "open", "id": 636341866924868915}, tags={"region": "us"})
    api.save("order::3", {"status": "paid", "id": 7}, tags={"region": "us"})
    visit("browse")
    for tags, where, found in (
        ("", "status = open", ["order::1", "order::2"]),
        ("region: us", "", ["order::2", "order::3"]),
        ('region:"eu, north"', "", ["order::1"]),
        ("", "id > 636341866924868914", ["order::2"]),
        ("", "id >= 7, id < 8", ["order::3"]),
        ("", '{"status": {"in": ["open", "x"]}}', ["order::1", "order::2"]),
    ):
        page.get_by_label("Tags").fill(tags)
        page.get_by_label("Value").fill(where)
        press(page, "Apply")
        expect(keys(page)).to_have_text(found)
    page.get_by_label("Value").fill("open")
    press(page, "Apply")
    expect(page.get_by_text("“open” is not a condition")).to_be_visible()
    for unclear in ("status = open and id > 7", "status = 'open'", "id => 7"):
        page.get_by_label("Value").fill(unclear)
        press(page, "Apply")
        expect(page.get_by_text(f"“{unclear}” is unclear")).to_be_visible()
    for sign, value in ((">", "100 EUR"), (">", ".5"), ("<", "€5"), ("=", "+7"), ("=", "007"), ("!=", "True")):
        page.get_by_label("Value").fill(f"id {sign} {value}")
        press(page, "Apply")
        expect(page.get_by_text(f"“{value}” is unclear")).to_be_visible()


def test_what_is_typed_wrongly_is_explained_in_plain_words(page, api, visit):
    api.save("a", 1)
    visit("browse", id="a")
    press(page, "TTL and tags")
    for ttl, tags, message in (
        ("99999d", "", "“99999d” is over the longest duration, which is 68 years."),
        ("0", "", "An entry lasts at least a second. For one that does not expire, write never."),
        ("", 'a: "b', "This is not JSON, from line 1, column 3 on. Text needs double quotes"),
    ):
        expect(answer(page, "Save", Expires_in=ttl, Tags=tags).get_by_role("alert")).to_contain_text(message)
    for values, message in (({"status": "done"}, "There is no status “done”"), ({"idle": "never"}, "idle for ever")):
        visit("tasks", **values)
        expect(page.get_by_text(message)).to_be_visible()
    page.route(re.compile(r"/v1/tasks\?"), lambda route: route.continue_(url=f"{route.request.url}&overdue=x"))
    visit("tasks", status="failed")
    expect(page.get_by_text("The server does not take what was given for “overdue”.")).to_be_visible()


def test_the_tree_finds_a_linked_key_past_its_first_page_and_keeps_its_place_after_a_delete(page, api, visit):
    api.save_many({f"log::{n:03}::a": n for n in range(250)} | {"log::230::b": 1})
    visit("browse", id="Log::230::A")
    expect(page.get_by_role("treeitem", selected=True)).to_be_in_viewport()
    for remaining in ("b", "231"):
        press(page, "Delete")
        answer(page, "Delete it")
        expect(page.locator(":focus .text")).to_have_text(remaining)
        expect(page.locator(":focus")).to_be_in_viewport()
        if remaining == "b":
            page.keyboard.press("Enter")
    for count in (220, 250):
        page.get_by_role("treeitem", name="Show more").click()
        expect(keys(page)).to_have_count(count)
    assert keys(page).all_text_contents() == ["log", *(f"{n:03}" for n in range(250) if n != 230)]


def test_the_focus_follows_an_entry_that_is_opened_and_stays_clear_of_the_top_bar(page, api, visit):
    api.save_many({f"log::{n:02}": n for n in range(60)})
    visit("browse", id="log::")
    page.get_by_role("link", name="log::03").press("Enter")
    expect(page.get_by_role("region", name="Details")).to_be_focused()

    page.set_viewport_size({"width": 360, "height": 600})
    page.get_by_role("link", name="Keys").press("Enter")
    expect(page.get_by_role("treeitem", name="log")).to_be_focused()
    page.keyboard.press("End")
    for _ in range(40):
        page.keyboard.press("ArrowUp")
        bar = page.get_by_role("complementary").bounding_box()
        assert page.locator(":focus").bounding_box()["y"] >= bar["y"] + bar["height"]
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Details")).to_be_focused()


def test_a_value_stays_exact_through_an_edit_and_a_conflict_loses_nothing(page, api, visit):
    api.call("PUT", entry_path("a"), content=f'{{"value": {EXACT}, "ttl": 3600, "tags": {{"value": "x"}}}}')
    visit("browse", id="a")
    shown = '{\n  "2": 636341866924868914,\n  "1": [\n    0.10000000000000000001,\n    1E+400,\n    {}\n  ],\n'
    assert page.locator("pre").text_content() == shown + '  "value": "a \\"}, b"\n}'
    assert downloaded(page) == ("a.json", EXACT.encode())

    press(page, "Edit")
    box = page.get_by_role("dialog").get_by_label("Value")
    mine = box.input_value().replace("914", "915")
    expect(answer(page, "Save", Value='1, "ttl": 1')).to_contain_text("This is not JSON")
    theirs = api.call("PATCH", entry_path("a"), json={"replace": "theirs"}).json()
    expect(answer(page, "Save", Value=mine)).to_contain_text("it changed while you were editing. worker wrote it")
    expect(page.locator(".excerpt ins").filter(has_text="theirs")).to_be_visible()
    page.keyboard.press("Escape")
    assert box.input_value() == mine and api.get("a").json()["value"] == "theirs"

    page.get_by_label("I have seen their change").check()
    expect(answer(page, "Save mine over it")).to_be_hidden()
    saved = api.get("a")
    assert EXACT.replace("914", "915") in saved.text
    assert (saved.json()["expiresAt"], saved.json()["tags"]) == (theirs["expiresAt"], {"value": "x"})


def test_a_value_is_created_given_a_ttl_and_tags_and_deleted(page, api, visit):
    api.save("taken", 1)
    visit("browse")
    press(page, "New value")
    expect(answer(page, "Save", Key="Taken", Value="2")).to_contain_text("There is an entry under this key already")
    assert api.get("taken").json()["value"] == 1
    answer(page, "Save", Key="q1/100% ü?#::..", Tags='url: http://a\npadded: " x"')
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("..")

    press(page, "TTL and tags")
    api.call("PATCH", entry_path("q1/100% ü?#::.."), json={"increment": 1})
    tags = page.get_by_role("dialog").get_by_label("Tags").input_value()
    expect(answer(page, "Save", Expires_in="2h", Tags=f"{tags}\nnew:1")).to_be_hidden()
    entry = api.get("q1/100% ü?#::..").json()
    assert (entry["value"], entry["ttl"], entry["tags"]) == (3, 7200, {"url": "http://a", "padded": " x", "new": "1"})

    press(page, "TTL and tags")
    api.call("PATCH", entry_path("q1/100% ü?#::.."), json={"ttl": 86400})
    expect(answer(page, "Save", Expires_in="1s")).to_contain_text("Nothing was done, because the entry changed")
    press(page, "Close")

    press(page, "Delete")
    api.save("q1/100% ü?#::..", "newer")
    expect(answer(page, "Delete it")).to_contain_text("Nothing was done, because the entry changed")
    press(page, "Close")
    expect(page.locator("pre")).to_have_text('"newer"')
    press(page, "Delete")
    expect(answer(page, "Delete it")).to_be_hidden()
    expect(keys(page)).to_have_text(["taken"])
    page.go_back()
    expect(page.get_by_text("No such entry")).to_be_visible()


def test_previews(page, api, visit):
    api.upload("csv", '\ufeffname;note\r\nZoë;"a;b ""c""\nd"\r\n5" disk;\r\n'.encode(), "text/csv")
    api.upload("tabs", b"name, first, last\tage\n", "text/tab-separated-values")
    api.upload("gif", PIXEL, "image/gif")
    api.upload("log", b"line\n" * 100_000, "text/plain")
    api.upload("raw", bytes(10), "application/octet-stream")
    api.save("wide", "x" * 3_000_000)
    visit("browse", id="csv")
    expect(page.locator(".content :is(th, td)")).to_have_text(["name", "note", "Zoë", 'a;b "c"\nd', '5" disk', ""])
    page.get_by_role("treeitem", name="tabs").click()
    expect(page.locator(".content th")).to_have_text(["name, first, last", "age"])
    page.get_by_role("treeitem", name="gif").click()
    expect(page.get_by_alt_text("Preview of gif")).to_have_js_property("naturalWidth", 1)
    for key, message in (("log", "This is the first 256 kB"), ("raw", "No preview"), ("wide", "This is the beginning")):
        page.get_by_role("treeitem", name=key).click()
        expect(page.get_by_text(message)).to_be_visible()


def test_a_narrow_window_shows_one_pane_at_a_time_and_never_scrolls_sideways(page, api, visit):
    api.save("k" * 200, {"text": "v" * 500}, task="t" * 100)
    page.set_viewport_size({"width": 360, "height": 700})
    for screen, values, mark in (("", {}, "By task"), ("tasks", {}, "Last event"), ("task", {"id": "t" * 100}, "kkk")):
        visit(screen, **values)
        page.get_by_text(mark).wait_for(state="attached")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_text("kkk").click()
    expect(page.locator("pre")).to_be_visible()
    expect(page.get_by_role("tree")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="Keys").click()
    expect(page.get_by_role("tree")).to_be_visible()
