"""A user's program, for mypy and pyright alone. Both fail on an `ignore` that hides no error."""

from typing import assert_type

from pydantic import BaseModel

from taskstate import AsyncStore, Entry, StateClient, Store, Task, TaskInfo


class Doc(BaseModel):
    pages: int = 0


def longer(doc: Doc) -> Doc:
    return Doc(pages=doc.pages + 1)


def models(store: Store) -> None:
    assert_type(store.value("a", model=Doc), Doc)
    assert_type(store.value("a", None, model=Doc), Doc | None)
    assert_type(store.value("a", model=list[Doc]), list[Doc])
    store.update("a", lambda doc: Doc(pages=doc.pages), model=Doc, default=Doc(), ttl=60)
    store.update("a", lambda doc: Doc(pages=doc.pgaes), model=Doc)  # type: ignore[attr-defined]
    store.update("a", lambda doc: doc or Doc(), model=Doc, default=None)
    store.update("a", longer, model=int)  # type: ignore[arg-type]


def names(client: StateClient) -> None:
    task = assert_type(client.get_task("a"), TaskInfo)
    client.report_task(task, task.status)
    client.complete_task(task.id, "failed", cleanup_after={"failed": 60})
    client.complete_task("a", "suceeded")  # type: ignore[arg-type]
    client.store().get("a", consistency="strnog")  # type: ignore[arg-type]
    with client.store().task("a").running() as job:
        assert_type(job, Task)
        assert_type(job.guard(client.store()), Store)


def blocking(store: Store) -> None:
    assert_type(store.save("a", 1, ttl=60, tags={"k": "v"}, etag="e"), Entry)
    assert_type(next(store.list("a", values=True, limit=1)), Entry)
    store.upload("a", b"", keep_after_task=True, content_type="text/csv")
    store.transaction().save("a", 1, create_only=True).patch("a", increment=1).commit()
    store.save("a", 1, tll=60)  # type: ignore[call-arg]
    store.save("a", 1, sensitive="yes")  # type: ignore[arg-type]
    store.save_many({"a": 1}, etag="e")  # type: ignore[call-arg]
    store.patch("a", create_only=True)  # type: ignore[call-arg]
    store.children("a", kind="all")  # type: ignore[call-arg]


async def asynchronous(store: AsyncStore) -> None:
    assert_type(await store.save("a", 1, ttl=60), Entry)
    assert_type(await store.value("a", model=Doc), Doc)
    await store.update("a", longer, model=Doc)
    await store.copy("a", "b", tll=60)  # type: ignore[call-arg]
