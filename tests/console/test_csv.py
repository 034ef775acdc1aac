"""A CSV file shows with the right columns, or as text with the reason."""

from playwright.sync_api import expect

PRICES = [["Artikel", "Preis"], ["Käse", "12,50"], ["Brot", "3,20"]]
BODY = "Käse;12,50\r\nBrot;3,20\r\n"
TABLES = {
    f"Artikel;Preis\r\n{BODY}": PRICES,
    f"Artikel;Preis, netto\r\n{BODY}": [["Artikel", "Preis, netto"], *PRICES[1:]],
    f"\r\nArtikel;Preis\r\n\r\n{BODY}\r\n": PRICES,
    f"Preise\r\nArtikel;Preis\r\n{BODY}": PRICES,
    f"Preise, Stand März\r\nArtikel;Preis\r\n{BODY}": PRICES,
    f"sep=;\r\nArtikel;Preis\r\n{BODY}": PRICES,
    "Preise;;\n;;\na;b;c\n1;2;3": [["a", "b", "c"], ["1", "2", "3"]],
    "1,5;2,5\n3,5;4,5\n": [["1,5", "2,5"], ["3,5", "4,5"]],
    "x,y\n1,2\n3,4\n": [["x", "y"], ["1", "2"], ["3", "4"]],
    "1,2,3\r4,5,6": [["1", "2", "3"], ["4", "5", "6"]],
    "id,tags\n1,a;b\n2,c;d\n": [["id", "tags"], ["1", "a;b"], ["2", "c;d"]],
    "name\tage\nDoe, Jo\t7\n": [["name", "age"], ["Doe, Jo", "7"]],
    "a|b\n1,5|\n": [["a", "b"], ["1,5", ""]],
    'a,b\n1, "x,""y""\nz"\n': [["a", "b"], ["1", 'x,"y"\nz']],
    "Betrag\n12,50\n3,20\n": None,
    "Betrag, netto\n12,50 €\n1.003,20 €\n": None,
    "Name\nDoe, Jo\nRoe, Al\n": None,
    "Name, Tags\nAnn, a;b\nBob, c;d\n": None,
    "id,tags\n1,a;b\n2,c;d,e\n": None,
    "a,b;c\nd,e;f\n": None,
    f"Artikel;Preis, netto\n{BODY}Öl;7,00;alt\n": None,
    'a,b\n1,"never closed\n2,3\n': None,
    "a,b\n1,2,3\n": None,
}
READ = """async ([texts, isCut]) => {
  const { csvTable } = await import("./lib/csv.js");
  return texts.map((text) => csvTable(text, isCut, ",;\\t|").rows ?? null);
}"""


def test_each_form_gives_its_columns_or_none(page, visit):
    visit()
    assert dict(zip(TABLES, page.evaluate(READ, [list(TABLES), False]), strict=True)) == TABLES


def test_no_cut_invents_a_row(page, visit):
    rows = [["id", "note"], *([str(n), 'one,"two"\r\n3,four\n5,six'] for n in range(3))]
    text = "id,note\r\n" + "".join(f'{n},"one,""two""\r\n3,four\n5,six"\r\n' for n in range(3))
    visit()
    found = page.evaluate(READ, [[text[:end] for end in range(len("id,note\r\n"), len(text) + 1)], True])
    assert all(table == rows[: len(table)] for table in found) and found[-1] == rows


def test_the_preview_shows_titles_and_says_why_it_has_no_table_and_when_a_file_is_not_utf8(page, api, visit):
    api.upload("titled", f"\ufeffPreise\r\nArtikel;Preis\r\n{BODY}".encode(), "text/csv")
    api.upload("ansi", "Beträge\n12,50\n3,20\n".encode("cp1252"), "text/csv")
    api.upload("cut", ("a,b\n" + f'1,"{"ä" * 999}\n2,3\n"\n' * 200).encode(), "text/csv")
    visit("browse", id="titled")
    expect(page.locator(".content :is(p, th, td)")).to_have_text(["Preise", *(cell for row in PRICES for cell in row)])
    page.get_by_role("treeitem", name="ansi").click()
    expect(page.locator(".content .notice")).to_contain_text(["not UTF-8", "shown as text, because its commas could"])
    expect(page.locator("pre")).to_have_text("Betr\ufffdge 12,50 3,20")
    page.get_by_role("treeitem", name="cut").click()
    expect(page.locator(".content td:first-child")).to_have_text(["1"] * 127)
    expect(page.locator(".content .notice")).to_have_count(0)
