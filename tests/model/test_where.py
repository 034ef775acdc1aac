import pytest

from state.model.values.where import Where
from taskstate.protocol.errors import InvalidRequest

VALUE = (
    b' {"status": "op\\u0065n", "total": 100.10, "id": 9007199254740993, "paid": true, "one": 1, "note": null,'
    b' "a.b": 5, "a": {"b": {"c": [1, {"d": 2}]}}, "\\u00e9": "x"} '
)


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
    assert Where.parse(where).matches(VALUE)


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
    assert not Where.parse(where).matches(VALUE)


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
