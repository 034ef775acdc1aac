import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from state.model.values.where import Where
from taskstate.protocol import jsonreader
from taskstate.protocol.errors import InvalidRequest

VALUE = (
    b' {"status": "op\\u0065n", "total": 100.10, "id": 9007199254740993, "paid": true, "one": 1, "note": null,'
    b' "a.b": 5, "a": {"b": {"c": [1, {"d": 2}]}}, "\\u00e9": "x"} '
)


def in_parts(where, text, size):
    """Whether the text matches when it comes in parts, of which the reader never holds more than it asks for."""
    reader, parts = jsonreader.Reader(), (text[start : start + size] for start in range(0, len(text), size))
    steps = where.matching(reader)
    while True:
        while reader.wants_more and (part := next(parts, None)):
            reader.add(part)
        assert len(reader._text) < jsonreader._AHEAD + size
        try:
            next(steps)
        except StopIteration as end:
            return end.value


@pytest.mark.parametrize(
    "where",
    [
        '{"status": "open", "total": {"gt": 100, "lte": 100.1}}',
        '{"total": 1.001e2, "id": {"gt": 9007199254740992}, "one": 1.0}',
        '{"status": {"in": [1, "open"], "gte": "open", "lt": "p", "ne": "closed"}}',
        '{"note": null, "paid": {"exists": true}, "gone": {"exists": false}, "status.x": {"exists": false}}',
        '{"a\\\\.b": 5, "a.b.c": [1, {"d": 2.0}], "a.b": {"eq": {"c": [1, {"d": 2}]}}, "é": "x"}',
        '{"": {"exists": true}}',
    ],
)
def test_matches(where):
    assert Where.parse(where).matches(VALUE) and in_parts(Where.parse(where), VALUE.strip(), 7)


@pytest.mark.parametrize(
    "where",
    [
        *('{"status": "Open"}', '{"status": "open", "total": 1}', '{"total": "100.10"}', '{"total": {"gt": "1"}}'),
        *('{"total": {"lt": 100.1}}', '{"id": 9007199254740992}', '{"paid": 1}', '{"one": true}', '{"gone": null}'),
        *('{"paid": {"gt": 0}}', '{"gone": {"ne": 1}}', '{"gone": {"lt": 1}}', '{"note": {"exists": false}}'),
        *('{"status": {"in": []}}', '{"a.b.c": [true, {"d": 2}]}', '{"a.b.c.0": 1}'),
    ],
)
def test_does_not_match(where):
    assert not Where.parse(where).matches(VALUE) and not in_parts(Where.parse(where), VALUE.strip(), 7)


def test_the_empty_path_is_the_whole_value():
    over_five = Where.parse('{"": {"gt": 5}}')
    assert [over_five.matches(value) for value in (b"6", b"5", b'"6"', b"[6]")] == [True, False, False, False]
    assert Where.parse("{}") is None


def test_what_is_not_json_matches_nothing():
    assert not Where.parse('{"a": 1}').matches(b'{"a": 1, "cut sh')


@pytest.mark.parametrize(
    ("where", "named"),
    [
        *[("status=open", "JSON object"), ("[]", "JSON object"), ('{"a": NaN}', "JSON object"), ("", "JSON object")],
        *[('{"a": {"b": 1}}', "'a.b'"), ('{"a": {"$gt": 1}}', "gte"), ('{"a": {}}', "no operator")],
        *[
            ('{"a": {"gt": true}}', "number or a string"),
            ('{"a": {"in": "b"}}', "array"),
            ('{"a": 1, "a": 2}', "twice"),
        ],
        *[('{"a": {"exists": 1}}', "true or false"), ('{"a..b": 1}', "empty"), ('{"a\\"": 1}', "quote")],
        *[('{"a": 1e999999999999999999999}', "exponent"), ("[" * 3000, "deep"), ('{"a.b.c.d.e.f.g.h.i": 1}', "deep")],
    ],
)
def test_a_mistake_is_named(where, named):
    with pytest.raises(InvalidRequest, match=named):
        Where.parse(where)


scalars = st.sampled_from([None, True, 1, 2, "a", 'é"}', "b" * 40])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abé"), inner), max_leaves=30
)
tests = st.sampled_from([{"exists": True}, {"exists": False}, {"gt": 1}, {"lt": "b"}, {"ne": 1}, {"in": [1, "a", {}]}])


@settings(max_examples=400)
@given(
    values,
    st.dictionaries(st.sampled_from(["", "a", "b", "é", "a.a", "a.b.a"]), tests, min_size=1, max_size=2),
    st.sampled_from([2, 9, 30]),
    st.sampled_from([None, 3]),
)
def test_a_value_matches_in_parts_as_it_does_whole(value, fields, window, indent):
    where, text = Where.parse(json.dumps(fields)), json.dumps(value, indent=indent).encode()
    with (
        mock.patch.multiple(jsonreader, _WINDOW=window, _STEP=3, _AHEAD=100 + 8 * window),
        mock.patch("state.model.values.where.WHOLE_BYTES", 100),
    ):
        assert in_parts(where, text, 5) == where.matches(text)


@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize("shift", range(12))
def test_long_strings_names_and_spaces_are_passed_and_compared_in_parts(shift, escaped):
    long = json.dumps("m" * shift + "\U0001f600" * 200_000, ensure_ascii=escaped).encode()
    text = b'{%b:1,"s":%b,%b"o":{"pad":[%b],"n":1},"n":1,"n":2}' % (long, long, b" " * 900_000, long)
    holds = {"s": {"gt": "a", "lt": "\U0001f601", "ne": "m"}, "o": {"exists": True, "ne": 1}, "o.n": 1, "n": 2}
    for fields, expected in ((holds, True), ({"s": {"lt": "a"}}, False), ({"o.n": 2}, False), ({"n": 1}, False)):
        where = Where.parse(json.dumps(fields))
        assert in_parts(where, text, 50_000) == where.matches(text) == expected
