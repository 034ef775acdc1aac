"""Whether the code that answers is the code that was published. `func` exits 0 on some publications that fail."""

from __future__ import annotations

from taskstate.verify.probe import Check, Probe, expect


def code_check(digest: str) -> Check:
    async def run(probe: Probe) -> None:
        expect("The digest of the code that answers", (await probe.json("GET", "/version"))["code"], digest)

    return Check(
        "the published code",
        "The app's deployment log, since a publication can fail in silence, and edits to the checkout made since.",
        run,
    )
