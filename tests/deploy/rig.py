"""An operator's terminal, with the stand-ins on its PATH."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from state.cli.deploy import deploy
from state.deploy.names import Names
from tests.deploy.standin import SUBSCRIPTION, Cloud

ROOT = Path(__file__).parents[2]
NAMES = Names(SUBSCRIPTION, "prod")
OPERATOR = "99999999-8888-7777-6666-555555555555"
KEY = "5e" * 32
"""The key that the app on loopback knows, and so the one that a deployment under test makes."""

SAMPLE = ROOT / "state-stores.sample.yaml"
MANY_STORES = """
stateStores:
  DefaultStateStore: {environment: [{name: storageTier, value: Premium_LRS}]}
  NamedLikeTheHub: {environment: [{name: accountName, value: hub}]}
  LongA: {environment: [{name: accountName, value: abcdefghijklmnopqrstuvwa}, {name: containerName, value: same}]}
  LongB: {environment: [{name: accountName, value: abcdefghijklmnopqrstuvwb}, {name: containerName, value: same}]}
  Video: {environment: [{name: accountName, value: Media}, {name: storageTier, value: Premium_ZRS}]}
  Audio: {environment: [{name: accountName, value: media}], scopes: ["it's $(a) [name]"]}
""" + "".join(f"  Store{number}: {{}}\n" for number in range(30))


class Terminal:
    def __init__(self, folder: Path, cloud: Cloud) -> None:
        self.bin = folder / "bin"
        self.bin.mkdir()
        self._file = folder / "cloud.json"
        cloud.save(self._file)
        for tool in ("az", "func", "uv"):
            (self.bin / tool).write_text(
                f"#!{sys.executable} -S\nimport sys\nsys.path.insert(0, {str(ROOT)!r})\n"
                f"from tests.deploy.standin import main\nmain({str(self._file)!r}, {tool!r})\n"
            )
            (self.bin / tool).chmod(0o755)

    @property
    def cloud(self) -> Cloud:
        return Cloud.load(self._file)

    @contextmanager
    def changing(self) -> Iterator[Cloud]:
        cloud = self.cloud
        yield cloud
        cloud.save(self._file)

    def arguments(self, *more: object) -> list[str]:
        """Of an option given twice, the last counts."""
        return ["-g", NAMES.group, "-l", "westeurope", "--source", str(ROOT), "--wait-minutes", "0", *map(str, more)]

    def run(self, *more: object) -> None:
        deploy.main(self.arguments(*more), standalone_mode=False)

    def deploy(self, *more: object) -> Cloud:
        self.run("--yes", *more)
        return self.cloud
