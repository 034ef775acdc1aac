"""A user's program, for mypy and pyright alone. Both fail on an `ignore` that hides no error."""

from typing import assert_type

from taskstate import AsyncStore, Entry, Store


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
    await store.copy("a", "b", tll=60)  # type: ignore[call-arg]
