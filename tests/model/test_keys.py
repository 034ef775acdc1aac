import re
import unicodedata
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from state.adapters.azure.cosmos_items import sort_key
from state.model.blobs.names import blob_name, parse_blob_name
from state.service.paging import from_cursor, to_cursor
from taskstate.protocol.errors import InvalidKey, InvalidRequest
from taskstate.protocol.keys import (
    Namespace,
    as_typed,
    exact,
    from_path,
    in_path,
    normal_id,
    normal_prefixes,
    normal_segment,
    packed,
    parse_key,
    parse_task_key,
    refuse_two_spellings,
    segments_of,
    stored_key,
    stored_task_key,
    task_namespace,
    unpacked,
)

STORE_ID, BLOB_ID = "0" * 16, "f" * 24

# The pieces of the key's own grammar are the likeliest to make two keys collide.
pieces = st.sampled_from("state task isolation a A İ Σ : :: ~ ~3A ~7E exact ~exact~ ~EXACT~ * . / b64".split())
texts = st.lists(pieces | st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=4).map("".join)
ordinary = texts.filter(lambda text: "::" not in text and "~exact~" not in text)
one_segment = ordinary | texts.map(exact)
ids = st.lists(one_segment, min_size=1, max_size=4).map("::".join).filter(lambda text: ":::" not in text)


@st.composite
def keys(draw):
    isolation, task_id = (draw(st.none() | one_segment) for _ in range(2))
    isolation = isolation and normal_segment(isolation, "isolation key")
    return (Namespace(isolation) if task_id is None else task_namespace(isolation, task_id)).key(draw(ids))


@settings(max_examples=500)
@given(keys())
def test_a_full_key_and_a_blob_name_lead_back_to_one_key_so_no_two_collide(key):
    assert parse_key(key.full) == stored_key(key.full) == key
    name = blob_name(STORE_ID, key.full, BLOB_ID)
    assert parse_blob_name(STORE_ID, name) == (key, BLOB_ID)
    assert from_cursor(to_cursor(key.full)) == key.full


@given(keys(), keys(), st.none() | st.integers(1, 3))
def test_scopes_share_no_partition_and_no_range(one, other, depth):
    if one.namespace != other.namespace:
        assert one.partition(depth) != other.partition(depth)
        assert not other.full.startswith(one.namespace.prefix)


@settings(max_examples=500)
@given(ids)
def test_equivalent_spellings_are_one_id_and_normalising_is_final(text):
    normal = normal_id(text)
    assert normal == normal_id(normal)
    assert normal.startswith(normal_prefixes(text))
    if "~exact~" not in text and ":::" not in unicodedata.normalize("NFD", text):
        assert normal == normal_id(unicodedata.normalize("NFD", text))


@given(texts, texts)
def test_exact_keeps_any_text_whole_and_apart(one, other):
    assert segments_of(normal_id(f"a::{exact(one)}::b")) == ["a", one, "b"]
    assert (normal_id(exact(one)) == normal_id(exact(other))) == (one == other)


@pytest.mark.parametrize(
    ("typed", "stored"),
    [("Q1 Report.pdf", "q1 report.pdf"), (exact("abc"), "abc"), (exact("AbC"), "AbC~exact~"), ("~Home", "~home")]
    + [("..", ".."), ("C:", "c:~exact~"), (":A::b", "~3Aa~exact~::b"), (exact("a::b"), "a:~3Ab~exact~")],
)
def test_the_stored_form(typed, stored):
    assert normal_id(typed) == stored


@pytest.mark.parametrize("typed", ["a:::b", "a::::b", "::a", "a::", exact("A") + ".mp4"])
def test_what_is_ambiguous_is_refused_with_the_way_out(typed):
    for parse in (normal_id, lambda text: task_namespace(None, text)):
        with pytest.raises(InvalidKey, match=r"exact\("):
            parse(typed)


def test_exact_takes_what_other_ids_take():
    assert (normal_id(exact(7)), normal_id(exact(UUID(int=1)))) == ("7", str(UUID(int=1)))
    with pytest.raises(InvalidKey, match="not NoneType"):
        exact(None)


def test_no_isolation_key_is_the_one_that_means_all():
    assert normal_segment("*", "key") == normal_segment(exact("*"), "key") != "*"


@given(ids)
def test_an_id_survives_a_path_and_can_be_rebuilt_from_its_segments(typed):
    assert re.fullmatch(r"[\w:@~.-]*[\w:@~-]", in_path(typed), re.ASCII) and from_path(in_path(typed)) == typed
    key = Namespace().key(typed)
    segments = segments_of(key.spelling or key.state_id)
    again = Namespace().key(as_typed(key.state_id, segments))
    assert segments == segments_of(typed) and (again, again.spelling) == (key, key.spelling)


@given(keys().filter(lambda key: key.namespace.task_id))
def test_a_task_has_a_document_id_that_cosmos_takes(key):
    task = key.namespace
    assert parse_task_key(task.document_id) == stored_task_key(task.task_key) == task
    assert not set(task.document_id) & set("/\\#?%; ")


@pytest.mark.parametrize("state_id", [exact(":" * 505), "::".join([exact(":")] * 169), "::".join([exact("A")] * 169)])
def test_marks_and_escapes_do_not_count_against_the_limit(state_id):
    key = Namespace().key(state_id)
    assert parse_key(key.full) == key and unpacked(packed(key.full)) == key.full
    assert len(packed(key.full)) <= 513 and len(key.full) <= 2048
    assert from_cursor(to_cursor(key.full)) == key.full
    with pytest.raises(InvalidKey, match="this one has 513"):
        Namespace().key("a" + state_id)


def test_two_spellings_of_one_key_are_refused():
    refuse_two_spellings(["Qx7", "Qx7", exact("qX7"), "", "a:::b"])
    for other in ("qX7", exact("qx7")):
        with pytest.raises(InvalidKey, match=r"'Qx7' and .* are the same key"):
            refuse_two_spellings(["Qx7", "b", other])


@given(st.text(max_size=30), st.text(max_size=30))
def test_the_cosmos_sort_key_keeps_utf8_order_and_prefixes(one, other):
    assert (sort_key(one) < sort_key(other)) == (one.encode() < other.encode())
    assert sort_key(one) <= sort_key(one + other) < sort_key(one) + "~~"


@given(st.text(st.characters() | st.sampled_from(":/=a"), max_size=40))
def test_any_text_is_understood_or_refused_cleanly(text):
    for parse in (normal_id, normal_prefixes, parse_key, from_cursor):
        try:
            parse(text)
        except (InvalidKey, InvalidRequest) as error:
            assert error.detail.isprintable()
    assert parse_blob_name(STORE_ID, f"{STORE_ID}/{text}.{BLOB_ID}") is None


def test_the_longest_blob_name_fits_blob_storage_and_a_file_system():
    name = blob_name(STORE_ID, Namespace().key("é" * 252 + "a").full, BLOB_ID)
    assert len(name) <= 1024 and all(re.fullmatch(r"[a-z0-9.]{1,255}", part) for part in name.split("/"))


@pytest.mark.parametrize(
    ("state_id", "depth", "partition"),
    [("a", None, "a"), ("order::7", None, "order::7"), ("order::7::lines", None, "order::7")]
    + [("shop::session::9::cart", None, "shop::session::9"), ("a::b::c::d", 1, "a"), ("a::b", 3, "a::b")],
)
def test_the_partition_follows_from_the_key(state_id, depth, partition):
    assert Namespace().key(state_id).group(depth) == partition
