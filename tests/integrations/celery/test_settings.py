import pickle

import pytest
from celery import Celery

from taskstate import Store, Unavailable
from taskstate.client.http.session import Session
from taskstate.integrations.celery import TaskStateTask


@pytest.mark.parametrize("settings", [{}, {"result_compression": "zlib"}, {"result_serializer": "pickle"}], ids=str)
def test_celerys_settings_win_over_the_stores(taskstate_client, monkeypatch, settings):
    monkeypatch.delenv("TASKSTATE_TOKEN")
    app = Celery(broker="memory://", backend="taskstate://Strict")
    app.conf.update(result_expires=None, result_failure_expires=500, accept_content=["json", "pickle"], **settings)
    app.conf.result_backend_transport_options = {"client": taskstate_client}
    long_id = "Ü::" * 400
    app.backend.mark_as_started(long_id)
    app.backend.mark_as_done(long_id, ["é"])
    pickle.loads(pickle.dumps(app.backend)).mark_as_failure("failed", KeyError("k"))

    assert app.AsyncResult(long_id).get(timeout=0) == ["é"]
    with pytest.raises(KeyError):
        app.AsyncResult("failed").get(timeout=0)
    assert sorted(entry.ttl for entry in taskstate_client.store("Strict").list()) == [-1, 500]


def test_work_that_is_done_keeps_its_result_if_its_end_cannot_be_reported(taskstate_client, monkeypatch):
    async def unreachable_for_reports(session, method, path, **options):
        if method == "PUT" and path.startswith("/tasks/"):
            raise Unavailable("It is down.")
        return await call(session, method, path, **options)

    app = Celery(broker="memory://", backend="cache+memory://")
    call = Session.call
    monkeypatch.setattr(Session, "call", unreachable_for_reports)

    @app.task(base=TaskStateTask, name="work")
    def work(error):
        if error:
            raise error
        return "done"

    assert work.apply([None]).get() == "done"
    with pytest.raises(Unavailable, match="Its own"):
        work.apply([Unavailable("Its own.")]).get()


def test_a_failure_does_not_replace_a_success_that_lands_after_its_look(taskstate_client, monkeypatch):
    def find_then_succeed(store, *arguments, **options):
        monkeypatch.setattr(Store, "find", find)
        entry = find(store, *arguments, **options)
        backend.mark_as_done("id", "newer")
        return entry

    backend, find = Celery(broker="memory://", backend="taskstate://").backend, Store.find
    Celery(broker="memory://", backend="taskstate://").backend.mark_as_started("id")
    monkeypatch.setattr(Store, "find", find_then_succeed)
    backend.mark_as_failure("id", KeyError("older"))
    assert backend.get_result("id") == "newer"
