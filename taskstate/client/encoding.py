"""Python values as JSON text and back. What would not come back as it went is refused."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar
from uuid import UUID

import msgspec
from msgspec import Raw

from taskstate.protocol.errors import InvalidRequest, Misconfigured, quoted
from taskstate.protocol.views import View

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")

_AS_THEY_ARE = frozenset({str, int, bool, type(None), Raw, datetime, date, time, timedelta, UUID})
_LEFT_FOR_US = (bytes, bytearray, memoryview, Decimal, datetime, date, time, timedelta, UUID)
_MASK = b'"**********"'


def _with_decimals(name: str) -> Callable[[Any, Any], Any]:
    def method(self: LongFloat, other: Any) -> Any:
        number = Decimal(self.text) if isinstance(other, Decimal) else float(self)
        return getattr(number, name)(other)

    return method


class LongFloat(float):
    """A stored number with more digits than a float has, as the exact sum 0.1 + 1/3 does.

    It is a float, but it prints and is saved with all its digits, and beside a `Decimal` it counts as one.
    """

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[Any, ...]:
        return LongFloat, (self.text,)

    def __repr__(self) -> str:
        return str(self.text)

    __hash__ = float.__hash__
    __eq__, __ne__ = _with_decimals("__eq__"), _with_decimals("__ne__")
    __lt__, __le__ = _with_decimals("__lt__"), _with_decimals("__le__")
    __gt__, __ge__ = _with_decimals("__gt__"), _with_decimals("__ge__")
    __add__, __radd__ = _with_decimals("__add__"), _with_decimals("__radd__")
    __sub__, __rsub__ = _with_decimals("__sub__"), _with_decimals("__rsub__")
    __mul__, __rmul__ = _with_decimals("__mul__"), _with_decimals("__rmul__")
    __truediv__, __rtruediv__ = _with_decimals("__truediv__"), _with_decimals("__rtruediv__")


def to_json(value: Any, *, text_keys: bool = False) -> Raw:
    """The value's JSON text. With `text_keys`, a key such as 7 is refused, since it would come back as "7"."""
    try:
        return Raw(_encoder.encode(value if _is_plain(value) else _plain(value, text_keys)))
    except RecursionError:
        raise InvalidRequest("The value cannot be written as JSON: it holds itself, or is nested too deep.") from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise InvalidRequest(f"The value cannot be written as JSON: {error}.") from None


def from_json(text: Raw) -> Any:
    try:
        return _decoder.decode(text)
    except (msgspec.DecodeError, ArithmeticError) as error:
        raise InvalidRequest(f"Python cannot hold this value: {error}. `entry.json` has its text.") from None


def parse(text: Raw, model: type[T]) -> T:
    adapter: TypeAdapter[T] = _adapter(model)  # type: ignore[arg-type]  # a type is hashable
    value = from_json(text)
    for alias in _unread_aliases(model):  # type: ignore[arg-type]
        if any(isinstance(part, dict) and alias in part for part in _parts(value)):
            raise InvalidRequest(
                f"The model writes a field as {quoted(alias)} and does not read that name, so the stored one would be "
                "lost. Use `alias` in place of `serialization_alias`."
            )
    # From JSON, pydantic would round a long number to a float, also for a `Decimal` field.
    if _has_long_number(value):
        return adapter.validate_python(value, strict=False)
    return adapter.validate_json(bytes(text))


def to_json_for(value: Any, model: type | None) -> Raw:
    """The JSON of a value that will be read again as `model`. A key such as 7 is refused if it would become "7"."""
    text = to_json(value, text_keys=model is None)
    if model is not None:
        dump = partial(_adapter(model).dump_python, warnings=False)
        if (keys := _other_keys(dump(value))) and (lost := keys - _other_keys(dump(parse(text, model)))):
            raise InvalidRequest(f"The key {quoted(lost.pop())} would come back as text. Type the model's dictionary.")
    return text


def plain_scalar(value: Any) -> Any:
    """numpy's and pandas's scalars as Python's own, and anything else as it is. Neither package is imported."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic):
        if value.dtype.kind not in "Mm":
            return Decimal(str(value)) if isinstance(value, numpy.longdouble) else value.item()
        item = value.item()
        if isinstance(item, int):  # which is how numpy gives a unit that Python lacks
            rounded = value.astype(f"{value.dtype.kind}8[us]")
            item = rounded.item() if rounded == value else None
        if not isinstance(item, date | timedelta):
            raise ValueError(f"Python's own times cannot hold numpy's {value}")
        return item
    return value


def _is_plain(value: Any) -> bool:
    """Whether msgspec writes the value as it is without loss. Most are such, and looking is quicker than copying."""
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if type(key) is not str or not (type(item) in _AS_THEY_ARE or _is_plain(item)):
                return False
        return True
    if kind is list or kind is tuple:
        for item in value:  # noqa: SIM110 - a generator would take twice as long
            if not (type(item) in _AS_THEY_ARE or _is_plain(item)):
                return False
        return True
    return math.isfinite(value) if kind is float else kind in _AS_THEY_ARE


def _plain(value: Any, text_keys: bool) -> Any:
    """A copy in the types that msgspec writes without loss."""
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is dict or isinstance(value, Mapping):
        return _object(value, text_keys)
    if isinstance(value, set | frozenset) and all(isinstance(item, str) for item in value):
        value = sorted(value)  # its order differs between processes, and a repeated request must not
    if isinstance(value, list | tuple | set | frozenset):
        return [item if type(item) in _AS_THEY_ARE else _plain(item, text_keys) for item in value]
    if kind is LongFloat:
        return Raw(value.text.encode())
    if isinstance(value, Enum):
        return _plain(value.value, text_keys)
    if isinstance(value, float | Decimal):
        if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
            raise ValueError(f"JSON has no {value}")
        return Decimal(value) if isinstance(value, Decimal) else float(value)
    return _plain(_simpler(value), text_keys)


def _object(members: Mapping[Any, Any], text_keys: bool) -> dict[str, Any]:
    copy = {}
    for key, item in members.items():
        name = key if type(key) is str else _name(key, text_keys)
        if name in copy:
            raise ValueError(f"its keys become text, and two of them would both be {quoted(name)}")
        copy[name] = item if type(item) in _AS_THEY_ARE else _plain(item, text_keys)
    return copy


def _name(key: Any, text_keys: bool) -> str:
    if text_keys and not isinstance(key, str):
        raise ValueError(f"its key {quoted(key)} would come back as text. Use str(key), or give a model")
    plain = _plain(key, False)
    if isinstance(plain, list | dict | bool | Raw | None):
        raise TypeError(f"it has the key {quoted(key)}, and JSON's keys are text")
    (name,) = msgspec.json.decode(_encoder.encode({plain: None}))
    return str(name)


def _simpler(value: Any) -> Any:
    """The value in a type that is one step nearer to those that JSON has."""
    if isinstance(value, bytes | bytearray | memoryview):
        raise TypeError("JSON has no bytes. Store them with `upload`, or decode them to text")
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
        if value.dtype.kind in "Mm":  # `tolist` would give nanoseconds as integers
            return list(value) if value.ndim else value[()]
        return value.tolist()
    if (scalar := plain_scalar(value)) is not value:
        return scalar
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__index__(value)
    if isinstance(value, date | time | timedelta):
        return _plain_time(value)
    if isinstance(value, UUID):
        return str(value)
    if hasattr(type(value), "__pydantic_serializer__"):
        return _dump_model(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, View):
        return dict(value)
    if isinstance(value, msgspec.Struct) or hasattr(type(value), "__attrs_attrs__"):
        return msgspec.to_builtins(value, builtin_types=_LEFT_FOR_US, enc_hook=_field)
    raise TypeError(f"it holds a {type(value).__name__}")


def _field(value: Any) -> Any:
    """A field that its class's own library cannot write, in types that it can."""
    return Decimal(value.text) if isinstance(value, LongFloat) else from_json(to_json(value))


def _plain_time(value: date | time | timedelta) -> Any:
    """Python's own time for one of a subclass, such as pandas's `Timestamp`, which may have nanoseconds."""
    if value != value:
        raise ValueError(f"JSON has no {value}")
    if isinstance(value, timedelta):
        if getattr(value, "nanoseconds", 0):
            raise ValueError(f"the duration {value} has nanoseconds. Round it")
        return timedelta(value.days, value.seconds, value.microseconds)
    if getattr(value, "nanosecond", 0):
        return value.isoformat()
    kind = next(kind for kind in (datetime, date, time) if isinstance(value, kind))
    return kind.fromisoformat(value.isoformat())


def _dump_model(model: Any) -> Any:
    """pydantic's JSON, checked against the fields themselves, since it changes some of them without a word."""
    dumped = model.model_dump(mode="json", by_alias=True, round_trip=True, fallback=_field)
    parts = list(_parts(model.model_dump()))
    for part in parts:
        if isinstance(part, float | Decimal):
            _plain(part, False)
        elif isinstance(part, dict) and any(type(key) is not str for key in part):
            _object({key: None for key in part if not isinstance(key, tuple | bytes | bool | None)}, False)
        elif hasattr(part, "get_secret_value") and _MASK in _encoder.encode(dumped):
            raise ValueError(f"a {type(part).__name__} would be saved as asterisks. Give its field a serializer")
    if blobs := [part for part in parts if isinstance(part, bytes | bytearray)]:
        read_back = type(model).model_validate_json(_encoder.encode(dumped)).model_dump()
        if len(blobs) != sum(isinstance(part, bytes | bytearray) for part in _parts(read_back)):
            raise TypeError("bytes would come back as text. Store them with `upload`, or type their field as bytes")
    return dumped


def _parts(value: Any) -> Iterator[Any]:
    """The value, and all that it holds."""
    waiting = [value]
    while waiting:
        yield (value := waiting.pop())
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value


def _other_keys(value: Any) -> set[Any]:
    return {key for part in _parts(value) if isinstance(part, dict) for key in part if not isinstance(key, str)}


def _has_long_number(value: Any) -> bool:
    return any(isinstance(part, LongFloat | Decimal) for part in _parts(value))


def _exact_number(text: str) -> float | Decimal:
    number = float(text)
    if repr(number) == text or Decimal(repr(number)) == Decimal(text):
        return number
    return LongFloat(text) if number and math.isfinite(number) else Decimal(text)


@cache
def _adapter(model: type) -> TypeAdapter[Any]:
    try:
        from pydantic import TypeAdapter
    except ImportError:
        raise Misconfigured("Reading a value as a model needs pydantic: pip install pydantic.") from None
    return TypeAdapter(model)


@cache
def _unread_aliases(model: type) -> set[str]:
    """The names under which the model, or one in it, writes a field that it reads from another name."""
    aliases = set()
    for schema in _parts(_adapter(model).core_schema):
        if isinstance(schema, dict) and schema.get("type") == "model-fields":
            for name, field in schema["fields"].items():
                written = field.get("serialization_alias")
                if written is not None and written not in (name, *_parts(field.get("validation_alias"))):
                    aliases.add(written)
    return aliases


_encoder = msgspec.json.Encoder(decimal_format="number")
_decoder = msgspec.json.Decoder(float_hook=_exact_number)
