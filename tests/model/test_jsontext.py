import json
from contextlib import nullcontext
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskstate.protocol import jsonreader, jsontext, limits, merging
from taskstate.protocol.errors import InvalidRequest
from tests.support.reference import merge_patch

texts = st.text(st.sampled_from('[]{}"\\e9é'), max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
)


def depth(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(depth, children), default=0)


def merge(target, patch):
    return jsontext.finished(merging.merge(target, patch))


names = st.sampled_from(["a", "b", '"', "é}"])
objects = st.recursive(values, lambda inner: st.dictionaries(names, inner, max_size=3), max_leaves=12)


@settings(max_examples=400)
@given(objects, objects, st.sampled_from([2, 7, 20, 16384]), st.sampled_from([None, 1]), st.booleans())
def test_a_merge_agrees_with_the_rfcs_algorithm_wherever_its_windows_fall(target, patch, window, indent, escaped):
    with mock.patch.object(jsonreader, "_WINDOW", window):
        merged = merge(json.dumps(target, indent=indent, ensure_ascii=escaped).encode(), json.dumps(patch).encode())
    assert json.loads(merged) == merge_patch(target, patch)


def test_a_deep_merge_reads_its_target_a_few_times_and_not_once_for_each_level():
    class Counting:
        read = 0

        def __init__(self, pattern):
            self.pattern = pattern

        def match(self, text, start, end):
            Counting.read += min(end, len(text)) - start
            return self.pattern.match(text, start, end)

    inner = json.dumps({f"k{n}": n for n in range(200_000)}).encode()
    with mock.patch.object(jsonreader, "_shallow_members", Counting(jsonreader._shallow_members)):
        merged = merge(b'{"a":' * 126 + inner + b"}" * 126, b'{"a":' * 126 + b'{"k7":null}' + b"}" * 126)
    assert b'"k6":6,"k8":8' in merged and len(inner) < Counting.read < 3 * len(inner)


def test_a_name_that_the_target_repeats_is_changed_once_or_refused():
    target = b'{"a":{},"pad":"%s","a":{"x":1}}' % (b"x" * 100_000)
    assert json.loads(merge(target, b'{"a":2,"pad":null}')) == {"a": 2}
    with pytest.raises(InvalidRequest, match="twice"):
        merge(target, b'{"a":{"y":2}}')


def test_a_merge_keeps_the_text_of_what_it_does_not_name():
    merged = merge(b'{"n": 0.10000000000000000001, "o": {"big": 1E400}}', b'{"o": {"x": 1.50}}')
    assert merged == b'{"n":0.10000000000000000001,"o":{"big":1E400,"x":1.50}}'


@given(values, st.integers(0, 1), st.sampled_from([1, 2, 3, 32768]))
def test_depth_is_counted_outside_strings_only(value, over, chunk):
    wrapping = limits.JSON_DEPTH - depth(value) + over
    text = b"[" * wrapping + json.dumps(value).encode() + b"]" * wrapping
    refusal = pytest.raises(InvalidRequest, match="nested") if over else nullcontext()
    with mock.patch.object(jsontext, "CHUNK_BYTES", chunk), refusal:
        assert jsontext.within_limits(text) == text


def test_a_number_that_spans_chunks_is_still_one_number():
    with pytest.raises(InvalidRequest, match="digits"):
        jsontext.within_limits(b"[" + b" " * (jsontext.CHUNK_BYTES - 500) + b"1" * 1001 + b"]")


def test_a_string_that_spans_chunks_is_still_a_string():
    text = json.dumps(["[" * 600_000, "9" * 600_000, [1]]).encode()
    assert jsontext.within_limits(text) == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "it is empty"),
        (b" \n", "it is empty"),
        (b'{"a": NaN}', "JSON has no NaN or Infinity, so use null or a string (byte 6)"),
        (b"[1, -Infinity]", "JSON has no NaN or Infinity, so use null or a string (byte 5)"),
        (b'{"a": 1} // one', "JSON has no comments (byte 9)"),
        (b"{/* none */}", "JSON has no comments (byte 1)"),
        (b"[1 # one\n]", "JSON has no comments (byte 3)"),
        (b"```json\n{}\n```", "a Markdown code fence (```) is not part of JSON (byte 0)"),
        (b'["NaN // ```", x]', "JSON is malformed: invalid character (byte 15)"),
        (b'"\xff"', "a string in it is not valid Unicode"),
        pytest.param(b"[" * 100_000, "it is nested more than 128 deep", id="deep"),
    ],
)
def test_the_cause_of_bad_json_is_named(text, cause):
    assert jsontext.why_not_json(text) == cause
