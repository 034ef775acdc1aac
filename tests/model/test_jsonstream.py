"""A value that is checked in parts gets the verdict that it would get in a request's body."""

import json
import tracemalloc
from unittest import mock

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from state.api.decoding import decode_body
from state.api.requests.entries import SaveBody
from taskstate.protocol import jsontext, limits
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.jsonstream import StreamCheck

PIECES = [
    *(bytes([byte]) for byte in b'[]{}",:\\ \n\t\x0c\x00019-+.eEu\xff'),
    *(b"null", b"true", b"nul", b'""', b'"a":', b'\\"', b"\\\\", b"\\n", b"\\u00e9", b"\\ud83d", b"\\ude00", b"\\u12"),
    *("é".encode(), "\U0001f600".encode(), b"\xc3", b"\xed\xa0\x80", b"\xef\xbb\xbf"),
]
texts = st.text(st.sampled_from('[]{},"\\e9é\n\U0001f600'), max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
)


def check(text, part_bytes=limits.MIB):
    checker = StreamCheck()
    for start in range(0, len(text), part_bytes):
        jsontext.finished(checker.add(text[start : start + part_bytes]))
    checker.end()


def require_the_same_verdict(text, chunk):
    try:
        value = jsontext.trimmed(text)
        inline = jsontext.within_limits(bytes(decode_body(b'{"value":%b}' % value, SaveBody).value)) == value
    except InvalidRequest:
        inline = False
    with mock.patch.object(jsontext, "CHUNK_BYTES", chunk):
        try:
            check(text)
        except InvalidRequest:
            assert not inline
        else:
            assert inline


@settings(max_examples=1500)
@given(values, st.booleans(), st.sampled_from([None, 1]), st.sampled_from([1, 2, 3, 5, 13, 32768]), st.data())
def test_valid_text_and_its_near_misses_wherever_the_chunks_fall(value, escaped, indent, chunk, data):
    text = json.dumps(value, ensure_ascii=escaped, indent=indent).encode()
    require_the_same_verdict(text, chunk)
    at, dropped = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 2))
    require_the_same_verdict(text[:at] + data.draw(st.sampled_from([b"", *PIECES])) + text[at + dropped :], chunk)


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=6),
    st.sampled_from([b"%b", b'"%b"', b"[%b]", b"{%b}"]),
    st.sampled_from([1, 2, 7]),
)
def test_any_run_of_tokens(pieces, around, chunk):
    require_the_same_verdict(around % b"".join(pieces), chunk)


@pytest.mark.parametrize("over", [0, 1])
@pytest.mark.parametrize("chunk", [3, 32768])
def test_the_limits_are_those_of_a_body(over, chunk):
    depth, digits = limits.JSON_DEPTH + over, b"1" * (limits.NUMBER_DIGITS + over)
    for text in (
        b"[1," * depth + b"1" + b"]" * depth,
        b'{ "a" : ' * depth + b"-%b.%be+9999" % (digits, digits) + b" }" * depth,
        b"[1e%b]" % (b"9" * (limits.EXPONENT_DIGITS + over)),
    ):
        require_the_same_verdict(text, chunk)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "it is empty"),
        (b"[1, NaN]", "no NaN or Infinity, so use null or a string, within its first 8 bytes"),
        (b'"\xff"', "not UTF-8"),
        (b" \n", "it is empty"),
        (b" \xef\xbb\xbf{}", "not JSON"),
        (b"[" + b"1 " * 20_000, "a comma is missing"),
    ],
    ids=range(6),
)
def test_the_cause_is_named(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        check(text)


@pytest.mark.parametrize("filling", [b" ", b'"x', b"1,", b'{"a":[]},'])
def test_memory_does_not_grow_with_the_text(filling):
    middle = b'"%b",' % (b"x" * 4_000_000) if filling == b'"x' else filling * (4_000_000 // len(filling))
    text = b"[%b1]" % middle
    msgspec.json.decode(text, type=msgspec.Raw)
    tracemalloc.start()
    try:
        check(text, 100_000)
        assert tracemalloc.get_traced_memory()[1] < 2 * limits.MIB
    finally:
        tracemalloc.stop()
