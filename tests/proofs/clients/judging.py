"""Judges a run of the real clients by the simulation's model and its promises about attempts and locks."""

from dataclasses import replace
from types import SimpleNamespace

from tests.proofs.callers import STOPPED
from tests.proofs.coordination import require_coordination
from tests.proofs.linearizability import NEVER, Model

_TASK_CHANGE = r"(PUT \S*/v1/tasks/[^/]+|POST \S*/attempts) "


def require_promises(journal, network):
    require_an_order(journal)
    _require_coordination(journal, network.exchanges)
    _require_fences_held(journal)
    _require_leases_were_given_up(journal, network.requests)


def require_an_order(journal):
    # The model orders the attempts that write one entry. An entry outside the task does not know its attempt.
    calls = [replace(call, attempt=0) if call.namespace == "generic" else call for call in journal.calls]
    for namespace in {call.namespace for call in calls}:
        model = Model(_world({}), SimpleNamespace(calls=calls), namespace)
        assert model.linearizable(), "no order explains this:\n" + "\n".join(map(str, model.calls))


def _world(attempts_ended):
    history = SimpleNamespace(attempts_ended=attempts_ended, stale_failures=[])
    return SimpleNamespace(skews=[0], closed_spells=[], history=history)


def _require_coordination(journal, exchanges):
    """The proxy knows an attempt's end only to within one exchange, so each call is judged by the kinder bound."""
    ends = {number: _exchanges_that_show_the_end(number, exchanges) for _, number in journal.attempts}
    earliest = {number: min((one.start for one in shown), default=NEVER) for number, shown in ends.items()}
    latest = {number: min((one.end for one in shown), default=NEVER) for number, shown in ends.items()}
    refused = [call for call in journal.calls if call.result == STOPPED]
    others = [call for call in journal.calls if call.result != STOPPED and _writes(call)]
    for ended, calls, reports in ((earliest, refused, []), (latest, others, journal.reports)):
        callers = SimpleNamespace(calls=calls, reports=reports)
        workers = SimpleNamespace(**vars(journal), callers=callers, heartbeats=[])
        require_coordination(_world(ended), workers, calm=False)


def _exchanges_that_show_the_end(number, exchanges):
    tasks = [(one, one.reply.json) for one in exchanges if one.request.matches(_TASK_CHANGE) and one.reply.succeeded]
    return [one for one, task in tasks if ((task["attempt"] or 0), task["status"] == "canceled") > (number, False)]


def _require_fences_held(journal):
    for call, fence in journal.fenced:
        if isinstance(call.result, list) and _writes(call):
            successors = [other for other in journal.holdings if other.fence > fence and other.acquired < call.start]
            assert not successors, f"a write landed without its lock: {call}"


def _writes(call):
    return any(step.kind not in ("get", "check") for step in call.steps)


def _require_leases_were_given_up(journal, requests):
    """The network may lose every try, so this asks only that the client sent one."""
    reported = {request.headers.get("x-attempt") for request in requests if request.matches(r"PUT \S*/v1/tasks/")}
    for _, number in journal.attempts:
        assert str(number) in reported, f"the attempt {number} was left without a report"
    released = {request.json.get("fence") for request in requests if request.matches(r"POST \S*/release ")}
    for holding in journal.holdings:
        assert holding.fence in released, f"a lock was left without a release: {holding}"
