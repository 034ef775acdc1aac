"""`update(model=)` keeps what the model does not declare."""

import secrets
from dataclasses import dataclass, replace
from uuid import uuid4

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypedDict

from taskstate import InvalidRequest, StateClient
from tests.support.server import serve


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server")) as server, StateClient(server.url, server.token()) as client:
        yield client.store()


@pytest.fixture
def updated(store):
    def updated(stored, model, change):
        store.save(name := secrets.token_hex(4), stored)
        return store.update(name, lambda value: change(value) or value, model=model).value

    return updated


class Line(BaseModel):
    sku: str
    count: int = 1


class Order(BaseModel):
    first: Line | None = Field(None, alias="firstLine")
    lines: list[Line] = []
    by_name: dict[str, Line] = {}


@dataclass
class Plain:
    count: int


class Typed(TypedDict):
    count: int


def line(sku, count=1, **undeclared):
    return {"sku": sku, "count": count, **undeclared}


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (Line, lambda value: setattr(value, "count", 2)),
        (Line, lambda value: value.model_copy(update={"count": 2})),
        (Line, lambda value: {"sku": "a", "count": 2}),
        (Plain, lambda value: replace(value, count=2)),
        (Typed, lambda value: value.update(count=2)),
    ],
)
def test_members_stay_however_the_new_value_is_made(updated, model, change):
    assert updated(line("a", note={"deep": [1]}), model, change) == line("a", 2, note={"deep": [1]})


def test_nested_members_stay_with_their_object_and_go_with_it(updated):
    def change(order):
        order.first.count = 2
        del order.by_name["gone"]

    stored = {"firstLine": line("a", x=1), "lines": [], "by_name": {"gone": line("b", y=2), "c": line("c", z=3)}}
    expected = {"firstLine": line("a", 2, x=1), "lines": [], "by_name": {"c": line("c", z=3)}}
    assert updated(stored, Order, change) == expected
    assert updated(stored, Order, lambda order: setattr(order, "first", None))["firstLine"] is None


A, B, C = line("a", note="A"), line("b", note="B"), line("c")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda lines: lines.reverse(), [C, B, A]),
        (lambda lines: lines[1:], [B, C]),
        (lambda lines: lines.insert(0, Line(sku="d")), [line("d"), A, B, C]),
        (
            lambda lines: [setattr(each, "count", 2) or each for each in lines[::-1]],
            [e | {"count": 2} for e in (C, B, A)],
        ),
        (lambda lines: [each.model_copy() for each in reversed(lines)], [C, B, A]),
        (lambda lines: [lines[0], lines[1], Line(sku="d")], [A, B, line("d")]),
    ],
)
def test_members_follow_their_item_in_a_list(updated, change, expected):
    assert updated([A, B, C], list[Line], change) == expected


def test_a_list_whose_items_cannot_be_told_apart_is_refused(updated):
    def copies(lines):
        return [each.model_copy(update={"count": 2}) for each in reversed(lines)]

    with pytest.raises(InvalidRequest, match="'note', which the model does not declare"):
        updated([A, B], list[Line], copies)
    with pytest.raises(InvalidRequest, match="'note', which the model does not declare"):
        updated([A], list[Line], lambda lines: [Line(sku="another")])
    assert updated([C, line("d")], list[Line], copies) == [line("d", 2), line("c", 2)]


def test_an_older_name_that_the_model_reads_is_not_kept(updated):
    class Renamed(BaseModel):
        total: int = Field(validation_alias=AliasChoices("sum", "total"))

    class Migrated(BaseModel):
        total: int

        @model_validator(mode="before")
        @classmethod
        def migrate(cls, data):
            return data | {"total": data["sum"]} if "sum" in data else data

    for model in (Renamed, Migrated):
        assert updated({"sum": 1, "x": 0}, model, lambda value: setattr(value, "total", 2)) == {"total": 2, "x": 0}


def test_a_model_with_its_own_extras_or_random_defaults(updated):
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")

    class Stamped(BaseModel):
        id: str = Field(default_factory=lambda: uuid4().hex)

    assert updated({"a": 1, "b": 2}, Open, lambda value: delattr(value, "a")) == {"b": 2}
    assert updated({"x": 1}, Stamped, lambda value: value)["x"] == 1


def test_members_move_with_their_object(updated):
    def move(order):
        order.by_name["renamed"], order.by_name["b"] = order.by_name["b"], Line(sku="new")
        order.first = order.lines.pop()

    stored = {"firstLine": None, "lines": [A], "by_name": {"b": B}}
    assert updated(stored, Order, move) == {"firstLine": A, "lines": [], "by_name": {"renamed": B, "b": line("new")}}


def test_a_member_that_the_model_reads_and_never_writes_stays(updated):
    class Private(BaseModel):
        secret: str = Field("", exclude=True)

    assert updated({"secret": "s"}, Private, lambda value: value) == {"secret": "s"}
