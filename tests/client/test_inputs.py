"""Ordinary Python gives the right result, or an error before anything is sent."""

import copy
import enum
import io
import json
import pickle
import uuid
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy
import pandas
import pytest
from pydantic import BaseModel, Field, SecretStr

from taskstate import InvalidKey, InvalidRequest, StateClient, StateError
from taskstate.client.arguments import seconds
from taskstate.client.encoding import from_json, parse, to_json, to_json_for

LONG = "0.43333333333333330001"


@dataclass
class Box:
    content: Any


@dataclass
class Price:
    amount: Decimal


class Login(BaseModel):
    password: SecretStr


class Bag(BaseModel):
    anything: Any = None
    data: bytes = b""
    by_number: dict[int, int] = {}


class Renamed(BaseModel):
    user_id: int = Field(0, serialization_alias="userId")
    both_ways: int = Field(0, alias="bothWays")


class Colour(str, enum.Enum):  # noqa: UP042 - the kind that prints its name
    RED = "red"


def endless():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (numpy.float64(0.1), 0.1),
        (numpy.float32(0.5), 0.5),
        (numpy.int64(2**62), 2**62),
        (numpy.bool_(True), True),
        (numpy.str_("a"), "a"),
        (numpy.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (numpy.array(7), 7),
        ({numpy.int64(1): 2}, {"1": 2}),
        (numpy.array(["2026-01-02T03:04"], "datetime64[ns]"), [datetime(2026, 1, 2, 3, 4)]),  # noqa: DTZ001
        (numpy.timedelta64(90, "s"), timedelta(seconds=90)),
        (pandas.Timestamp("2026-01-02T03:04Z"), datetime(2026, 1, 2, 3, 4, tzinfo=UTC)),
        (pandas.Timestamp("2026-01-02T03:04:05.000000006"), "2026-01-02T03:04:05.000000006"),
        (pandas.Timedelta(seconds=90), timedelta(seconds=90)),
        (Colour.RED, "red"),
        (Counter("aab"), {"a": 2, "b": 1}),
        ({"b", "c", "a"}, ["a", "b", "c"]),
        (from_json(LONG), Decimal(LONG)),
    ],
)
def test_a_value_is_saved_like_its_plain_kin(value, plain):
    assert bytes(to_json([value])) == bytes(to_json([plain]))
    assert bytes(to_json(Box(value))) == bytes(to_json({"content": plain}))


def test_a_struct_is_checked_like_a_dictionary():
    struct = msgspec.defstruct("Pair", ["first_one", "second"], rename="camel")
    assert bytes(to_json(struct(numpy.int64(1), from_json(LONG)))) == b'{"firstOne":1,"second":%b}' % LONG.encode()
    with pytest.raises(InvalidRequest, match="upload"):
        to_json(struct(1, b"abc"))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"7": 1, 7: 1}, "both be '7'"),
        ({date(2026, 1, 2): 1, "2026-01-02": 2}, "both be"),
        ({(1, 2): 3}, "key"),
        (b"abc", "upload"),
        (bytearray(b"abc"), "upload"),
        ({b"abc": 1}, "upload"),
        (numpy.bytes_(b"abc"), "upload"),
        (Decimal("NaN"), "NaN"),
        (numpy.float32("inf"), "inf"),
        (numpy.array([numpy.nan]), "nan"),
        (numpy.datetime64("NaT", "s"), "NaT"),
        (numpy.complex128(1j), "complex"),
        (pandas.NaT, "NaT"),
        (pandas.NA, "NAType"),
        (pandas.Series([1]), "Series"),
        (pandas.Timedelta(1), "nanoseconds"),
        (Login(password="hush"), "asterisks"),
        (Bag(anything={1: "a", "1": "b"}), "both be '1'"),
        (Bag(anything=[b"abc"]), "upload"),
        (Bag(anything=Decimal("NaN")), "NaN"),
        (Bag(anything=numpy.float32("nan")), "nan"),
        (endless(), "holds itself"),
        ("\ud83d", "surrogates"),
        pytest.param(10**5000, "digits", id="huge"),
    ],
)
def test_a_value_that_would_change_on_the_way_is_refused_with_the_cause(value, cause):
    for whole in (value, {"a": [value]}, Box(value)):
        with pytest.raises(InvalidRequest, match=cause):
            to_json(whole)


def test_a_model_keeps_what_its_types_can_read_again():
    bag = Bag(anything=[numpy.int64(1)], data=b"abc", by_number={7: 1})
    assert parse(to_json_for(bag, Bag), Bag) == Bag(anything=[1], data=b"abc", by_number={7: 1})
    for value in (Bag(anything={7: 1}), Box({7: 1})):
        with pytest.raises(InvalidRequest, match="come back as text"):
            to_json_for(value, type(value))
    assert parse(to_json({"user_id": 5, "bothWays": 6}), Renamed) == Renamed(user_id=5, bothWays=6)
    with pytest.raises(InvalidRequest, match="userId"):
        parse(to_json([Renamed(user_id=5)]), list[Renamed])


def test_a_long_number_works_as_a_float_and_stays_exact():
    number = from_json(LONG)
    assert isinstance(number, float) and number * 1.5 == float(LONG) * 1.5 and json.dumps(number) == repr(float(LONG))
    assert (
        number == Decimal(LONG) and Decimal(1) + number == Decimal(LONG) + 1 and Decimal(str(number)) == Decimal(LONG)
    )
    for same in (number, copy.deepcopy(number), pickle.loads(pickle.dumps(number))):
        assert bytes(to_json(same)) == LONG.encode()
    assert parse(to_json(Price(Decimal(LONG))), Price) == Price(Decimal(LONG))
    assert from_json("[1e999, 1e-999, 0.1]") == [Decimal("1e999"), Decimal("1e-999"), 0.1]


def test_a_duration_is_rounded_up_and_only_minus_one_is_never():
    durations = [-1, 0, 0.2, numpy.int64(5), timedelta(milliseconds=1500), pandas.Timedelta("1min")]
    assert list(map(seconds, durations)) == [-1, 0, 1, 5, 2, 60]


NEGATIVE = timedelta(seconds=-1.5)
MISTAKES = [
    lambda client, store: store.save("a", 1, ttl=NEGATIVE),
    lambda client, store: store.save("a", 1, ttl=timedelta(seconds=-1)),
    lambda client, store: store.save("a", 1, ttl=-1.0),
    lambda client, store: store.save("a", 1, ttl=float("inf")),
    lambda client, store: store.save("a", 1, ttl=True),
    lambda client, store: store.save("a", 1, ttl="60"),
    lambda client, store: store.patch("a", ttl=NEGATIVE),
    lambda client, store: store.increment("a", ttl_on_create=NEGATIVE),
    lambda client, store: store.increment("a", None),
    lambda client, store: store.update("a", abs, ttl=NEGATIVE),
    lambda client, store: store.upload("a", b"", ttl=NEGATIVE),
    lambda client, store: client.complete_task("t", cleanup_after={"succeeded": NEGATIVE}),
    lambda client, store: store.save("a", 1, tags={"k": "\ud83d"}),
    lambda client, store: store.save("a", 1, tags=["k"]),
    lambda client, store: store.save("a", 1, etag=object()),
    lambda client, store: store.save("a", 1, idempotency_key=""),
    lambda client, store: store.upload("a", b"", tags={"k": "\ud83d"}),
    lambda client, store: store.upload("a", b"", content_type="text/é"),
    lambda client, store: store.delete("a", etag="a\r\nb: c"),
    lambda client, store: list(store.list(tags={"k": "\ud83d"})),
    lambda client, store: list(store.list(modified_after="yesterday")),
    lambda client, store: store.upload("a", io.TextIOWrapper(io.BytesIO(b"text"))),
    lambda client, store: store.upload("a", None),
    lambda client, store: store.wait_for("a", timeout="soon"),
    lambda client, store: list(store.list(tags=["k"])),
    lambda client, store: list(store.list(where=["k"])),
    lambda client, store: store.lock("a", lease="long").__enter__(),
    lambda client, store: store.task("t").running(lease=NEGATIVE).__enter__(),
    lambda client, store: store.get(None),
    lambda client, store: store.get(1.0),
    lambda client, store: store.get(True),
    lambda client, store: store.get(b"a"),
    lambda client, store: store.get("\ud83d"),
    lambda client, store: store.task(None),
    lambda client, store: client.store(isolation_key="\ud83d").get("a"),
    lambda client, store: client.get("\ud83d"),
    lambda client, store: client.get(7),
    lambda client, store: client.create_token(scopes="state:read"),
    lambda client, store: client.revoke_token(None),
    lambda client, store: store.get_many(7),
    lambda client, store: store.save_many([("a", 1)]),
    lambda client, store: store.save_many({7: 1, "7": 2}),
    lambda client, store: store.save_many({"a": 1}, etags={"A": "old"}),
    lambda client, store: store.save_many({"Qx7": 1, **dict.fromkeys(range(1500), 0), "qX7": 2}),
    lambda client, store: store.delete_many(["Qx7", *range(1500), "qX7"]),
    lambda client, store: store.get_many(["Qx7", *range(1500), "qX7"]),
    lambda client, store: store.transaction().save("Qx7", 1).delete("qX7").commit(),
    lambda client, store: StateClient("http://app.test", "token", timeout=0),
    lambda client, store: StateClient("http://app.test", "token", retries=None),
]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_refused_before_anything_is_sent(mistake):
    client = StateClient("http://app.test", "token")
    client._session.runtime._transport.send = lambda request: pytest.fail(f"{request} was sent")
    with pytest.raises((InvalidRequest, InvalidKey)):
        mistake(client, client.store())


def test_an_int_a_uuid_or_an_enum_is_an_id_everywhere(server):
    name = uuid.uuid4()
    with StateClient(server.url, server.token(isolation="*")) as client:
        job = client.store(isolation_key=name).task(7)
        job.save(1, "int")
        job.save_many({name: "uuid", numpy.int64(2): "numpy"})
        job.transaction().save(Colour.RED, "enum").commit()
        found = job.get_many(["1", str(name), 2, "red"])
        assert [result.entry.value for result in found] == ["int", "uuid", "numpy", "enum"]
        assert (job.id, job.delete_prefix(2), job.delete_many([name])[0].deleted) == ("7", 1, True)
        assert client.complete_task(7, isolation_key=name, cleanup_after=60).isolation_key == str(name)
        assert client.reopen_task(7, isolation_key=name).status == client.get_task(7, isolation_key=name).status
        assert [task.task_id for task in client.tasks(isolation_key=name)] == ["7"]


def test_a_newcomers_slips_are_named_in_their_own_terms(server, token):
    with StateClient(server.url, token) as client:
        job = client.store().task("job")
        for slip, cause in [
            (job.running(cleanup_after={"success": 0}).__enter__, "known: succeeded, failed, canceled"),
            (lambda: job.progress(0.5), "inside `running"),
            (lambda: client.revoke_token("junk"), "neither a token nor a token's id"),
            (lambda: client.store(isolation_key="acme").get("a"), "does not reach the isolation key 'acme'"),
            (lambda: StateClient("127.0.0.1:7071", token), "http:// or https://"),
        ]:
            with pytest.raises(StateError, match=cause):
                slip()
