"""Receipts for the steps of removals, which span too many rows for a receipt to commit together with them.

A step's receipt is written twice. Before the step it gets a pin, which says what the step may remove, and after the
step it gets the answer. A resend is given that answer. If there is none yet, the resend runs under the same pin.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from state.model import times
from state.model.stored import Stored
from state.model.writes.callers import IdempotencyKey
from state.model.writes.receipts import key_reused
from state.ports import Clock, Row, Table
from state.service.commit.codecs import Codec
from state.service.commit.record_table import Changes, RecordTable
from state.telemetry import log
from taskstate.protocol.errors import StateError, StorageFull

P = TypeVar("P", int, str)
T = TypeVar("T")

_PREFIX = "step::"


class StepReceipt(Stored, frozen=True):
    fingerprint: str
    expires_at: int
    pin: str
    """The pin as JSON. The same goes for the answer."""
    answer: str | None = None


class _ReceiptCodec(Codec[StepReceipt]):
    def encode(self, key: str, partition: str, record: StepReceipt, stamp: str) -> Row:
        return replace(super().encode(key, partition, record, stamp), due_at=record.expires_at)


class StepReceipts:
    """The receipts in the hub. Each row is a partition of its own."""

    def __init__(self, control: Table, clock: Clock) -> None:
        self._receipts = RecordTable(control, _ReceiptCodec(StepReceipt), clock)
        self._clock = clock

    async def once(self, name: IdempotencyKey | None, kind: type[T], pin: P, step: Callable[[P], Awaitable[T]]) -> T:
        """Runs the step under the pin of the first send, unless a receipt has its answer, whose type is `kind`."""
        if name is None:
            return await step(pin)
        key, receipt = _PREFIX + name.key, StepReceipt(name.fingerprint, self._expiry(), _to_json(pin))
        with suppress(StorageFull):  # a removal is how a caller makes room
            receipt = await self._first(key, receipt)
        if receipt.fingerprint != name.fingerprint:
            raise key_reused()
        if receipt.answer is not None:
            return msgspec.json.decode(receipt.answer, type=kind)
        answer = await step(msgspec.json.decode(receipt.pin, type=type(pin)))
        try:
            await self._answer(key, replace(receipt, expires_at=self._expiry(), answer=_to_json(answer)))
        except StateError as error:  # the step is done, and an error would only make the caller send it again
            log(logging.WARNING, "step_receipt_not_written", reason=error.detail)
        return answer

    async def forget_if_expired(self, key: str) -> None:
        async def decide(records: dict[str, StepReceipt | None]) -> tuple[Changes[StepReceipt], None]:
            receipt = records[key]
            return ({key: None} if receipt and receipt.expires_at <= self._clock.now() else {}), None

        await self._receipts.update(key, (key,), decide, repeatable=True)

    async def _first(self, key: str, new: StepReceipt) -> StepReceipt:
        """Returns the stored receipt, which is `new` if there was none."""

        async def decide(records: dict[str, StepReceipt | None]) -> tuple[Changes[StepReceipt], StepReceipt]:
            stored = records[key]
            return ({key: new}, new) if stored is None else ({}, stored)

        return (await self._receipts.update(key, (key,), decide, repeatable=True, guess=True))[0]

    async def _answer(self, key: str, answered: StepReceipt) -> None:
        async def decide(records: dict[str, StepReceipt | None]) -> tuple[Changes[StepReceipt], None]:
            stored = records[key]
            return ({key: answered} if stored is None or stored.answer is None else {}), None

        await self._receipts.update(key, (key,), decide, repeatable=True, guess=True)

    def _expiry(self) -> int:
        return self._clock.now() + times.RESEND_RETENTION


def is_step_receipt(row: Row) -> bool:
    return row.key.startswith(_PREFIX)


def _to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
