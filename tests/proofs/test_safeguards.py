"""The proofs can fail: with any one safeguard switched off, they do."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from state.lifecycle import task_cleanup
from state.model import records, times
from state.model.coordination import Lock
from state.model.records import Record
from state.model.tasks import records as task_rules
from state.model.tasks import reports
from state.model.writes import batches, lock_waiters, locks, receipts, rules, write_ids
from state.service.blobs import staging
from state.service.commit import record_table, watches
from state.service.tasks import recent
from state.service.tasks import records as task_records
from tests.proofs import races
from tests.proofs.simulation import simulate
from tests.support.memory import MemoryTable

SEEDS = 3000


def revision_check(patch):
    patch(MemoryTable, "holds", lambda table, write: True)


def generation_check_on_reads(patch):
    visible = Record.visible
    patch(Record, "visible", lambda record, now, task: visible(record, now, task_rules.NO_TASK))


def generation_check_in_cleanup(patch):
    patch(task_cleanup, "after_close", lambda record, generation, now: records.after_close(record, 2**60, now))


def recognising_a_lost_reply(patch):
    async def decide_again(*_):
        raise record_table.Conflict

    patch(record_table.RecordTable, "_resolve", decide_again)


def noting_a_blob_before_writing_it(patch):
    async def skip(*_):
        return {}

    patch(staging, "note_pending", skip)
    patch(rules, "usable", lambda *_: True)


def tombstones(patch):
    patch(Record, "needed_until", property(lambda record: 0))


def tombstones_of_kept_entries(patch):
    def after_close(record, generation, now):
        return records.after_close(replace(record, was_kept=False), generation, now)

    patch(task_cleanup, "after_close", after_close)


def the_last_cleanup_pass(patch):
    concluded = task_cleanup.CleanupPass._concluded

    def first_pass_only(self, state):
        after = concluded(self, state)
        return replace(after, due_at=None) if after.finished_at else after

    patch(task_cleanup.CleanupPass, "_concluded", first_pass_only)


def the_wait_before_reopening(patch):
    patch(times, "REOPEN_DELAY", -times.MINUTE)
    the_wait_after_seeing_a_close(patch)


def forgetting_a_task_after_a_second(patch):
    patch(recent, "times", SimpleNamespace(TASK_MEMORY=times.HOUR))


def holding_what_a_transaction_checks(patch):
    writes = record_table.RecordTable._writes

    def only_changed(self, partition, slots, changes, repeatable):
        def same(key):
            return (slots[key].record or records.EMPTY).entry == changes[key].entry

        held = not repeatable and len(changes) > 1
        return writes(self, partition, slots, {k: r for k, r in changes.items() if not (held and same(k))}, repeatable)

    patch(record_table.RecordTable, "_writes", only_changed)


def room_for_the_clocks_skew(patch):
    patch(times, "COMMIT_WINDOW", times.COMMIT_WINDOW + times.CLOCK_SKEW)


def timing_the_last_pass_from_the_first(patch):
    concluded = task_cleanup.CleanupPass._concluded

    def from_the_close(self, state):
        after = concluded(self, state)
        return replace(after, due_at=after.closed_at + times.IN_FLIGHT) if after.finished_at and after.due_at else after

    patch(task_cleanup.CleanupPass, "_concluded", from_the_close)


def the_wait_after_seeing_a_close(patch):
    patch(task_rules.TaskRecord, "known_closed", lambda task, now: True)


def the_attempt_check_on_writes(patch):
    patch(rules, "require_current", lambda *_, **__: None)


def the_attempt_check_on_reports(patch):
    patch(reports, "require_current", lambda *_, **__: None)


def the_version_check_on_reports(patch):
    patch(task_records, "require_version", lambda *_: None)


def the_attempt_on_an_entrys_record(patch):
    written = rules._written
    patch(rules, "_written", lambda *arguments, **options: replace(written(*arguments, **options), attempt=0))


def noting_writes_to_a_stale_task(patch):
    patch(
        task_records,
        "with_activity",
        lambda task, now, *more: None if task else task_rules.with_activity(task, now, *more),
    )


def the_lock_in_a_guarded_commit(patch):
    writes = record_table.RecordTable._writes

    def unguarded(self, partition, slots, changes, repeatable):
        kept = {key: record for key, record in changes.items() if len(changes) == 1 or "::lock::" not in key}
        return writes(self, partition, slots, kept, repeatable)

    patch(record_table.RecordTable, "_writes", unguarded)


def refusing_a_held_lock(patch):
    acquired = locks.acquired
    patch(
        locks,
        "acquired",
        lambda record, *more: acquired(replace(record, lock=record.lock and Lock(record.lock.fence, 0)), *more),
    )


def counting_on_from_the_last_fence(patch):
    acquired = locks.acquired
    patch(
        locks,
        "acquired",
        lambda record, *more: acquired(
            record if record.lock and record.lock.holder else replace(record, lock=None), *more
        ),
    )


def remembering_withdrawals(patch):
    patch(lock_waiters, "withdrawal", lambda *_: None)


def looking_for_a_receipt(patch):
    patch(receipts, "find", lambda *_: None)


def remembering_writers(patch):
    patch(write_ids, "earlier_outcome", lambda *_: None)


def the_rows_of_a_crowded_keys_writers(patch):
    patch(write_ids, "crowded", lambda record, writer, context: (record, records.Record(written=context.now)))


def the_etag_of_a_prepared_merge(patch):
    checked = batches.Decision._fetched

    def unchecked(decision, index):
        fetched = checked(decision, index)
        fetched.prepared = getattr(decision._batch.operations[index], "prepared", None)
        return fetched

    patch(batches.Decision, "_fetched", unchecked)


def reading_twice_for_a_snapshot(patch):
    patch(record_table.RecordTable, "snapshot", record_table.RecordTable.read)


def polling_for_other_instances_writes(patch):
    patch(watches, "POLL", times.HOUR)


@pytest.mark.parametrize(
    ("switch_off", "symptom"),
    [
        (revision_check, "no order explains|has no"),
        (generation_check_on_reads, "no order explains"),
        (generation_check_in_cleanup, "no order explains"),
        (recognising_a_lost_reply, "no order explains|an etag changed"),
        (noting_a_blob_before_writing_it, "a blob has no record"),
        (forgetting_a_task_after_a_second, "no order explains|is left|a superseded attempt wrote"),
        (the_attempt_check_on_writes, "a superseded attempt wrote|no order explains"),
        (the_attempt_check_on_reports, "a superseded attempt reported"),
        (the_lock_in_a_guarded_commit, "landed without its lock"),
        (refusing_a_held_lock, "two held a lock|lost before its time"),
        (counting_on_from_the_last_fence, "a fence fell"),
        (remembering_withdrawals, "a withdrawn request got the lock"),
        (looking_for_a_receipt, "no order explains|an etag changed"),
        (the_etag_of_a_prepared_merge, "no order explains"),
        (remembering_writers, "no order explains|an etag changed"),
        (the_rows_of_a_crowded_keys_writers, "no order explains|an etag changed"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_simulation_catches_a_missing_safeguard(switch_off, symptom, monkeypatch):
    switch_off(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(SEEDS):
            simulate(seed)
    print(f"caught by seed {seed}")
    monkeypatch.undo()
    simulate(seed)  # it was the missing safeguard that failed the seed


@pytest.mark.parametrize(
    ("switch_off", "race"),
    [
        (tombstones, races.a_create_is_deleted_while_its_writer_waits_for_a_reply),
        (tombstones_of_kept_entries, races.a_kept_create_is_replaced_and_cleaned_up_while_its_writer_waits),
        (the_wait_before_reopening, races.a_task_closes_and_reopens_while_an_instance_remembers_it_open),
        (holding_what_a_transaction_checks, races.a_checked_key_changes_before_its_transaction_commits),
        (room_for_the_clocks_skew, races.a_write_lands_at_the_very_bound_after_a_close),
        (the_last_cleanup_pass, races.a_write_is_in_flight_when_a_close_lands_late),
        (timing_the_last_pass_from_the_first, races.a_write_is_in_flight_when_a_close_lands_late),
        (the_wait_after_seeing_a_close, races.a_task_reopens_just_after_its_close_landed_late),
        (
            the_attempt_on_an_entrys_record,
            races.an_old_attempt_writes_through_an_instance_that_has_not_heard_of_the_new_one,
        ),
        (the_version_check_on_reports, races.an_attempt_begins_before_a_conditional_report_commits),
        (reading_twice_for_a_snapshot, races.a_transaction_commits_between_the_reads_of_two_keys),
        (noting_writes_to_a_stale_task, races.a_worker_without_heartbeats_keeps_writing),
        (polling_for_other_instances_writes, races.an_entry_changes_on_another_instance_than_its_waiters),
    ],
    ids=lambda value: value.__name__.strip("<>"),
)
def test_a_narrow_race_is_safe_with_its_safeguard_and_only_with_it(switch_off, race, monkeypatch):
    race()
    switch_off(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=r"no order explains|is left|too soon after|slept through|had not seen"):
        race()
