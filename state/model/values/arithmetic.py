"""Arithmetic on a value's JSON text that keeps every number exact."""

from __future__ import annotations

import decimal
from collections.abc import Callable

from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest
from taskstate.protocol.jsontext import is_number

_exact = decimal.Context(prec=limits.NUMBER_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation])


def add(value: bytes | None, amount: bytes) -> bytes:
    """Exact decimal addition: 0.1 + 0.2 is 0.3. None stands for a value in a blob, which is too long for a number."""
    if value is None or not is_number(value):
        raise InvalidRequest("Only a number can be incremented, and this entry's value is not one.")
    try:
        total = _exact.add(decimal.Decimal(value.decode()), decimal.Decimal(amount.decode()))
    except decimal.DecimalException:
        raise InvalidRequest(f"The exact sum has more than {limits.NUMBER_DIGITS} digits.") from None
    return str(total).encode()


def extreme(pick: Callable[..., bytes], value: bytes | None, other: bytes) -> bytes:
    """Returns the `min` or `max` of two numbers, in the text in which that number was written."""
    if value is None or not is_number(value):
        raise InvalidRequest("Only a number has a min or a max, and this entry's value is not one.")
    return pick(value, other, key=lambda text: decimal.Decimal(text.decode()))
