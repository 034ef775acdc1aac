"""The names of a deployment's resources.

They follow from the subscription and the resource group, so every run finds the same resources with nothing kept
between runs. Changing a rule here would part existing deployments from their data.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from taskstate.protocol.errors import Misconfigured, quoted

SIGNING_KEYS_SECRET = "signing-keys"
BLOB_EVENT_FUNCTION = "blob_changed"
PYTHON_VERSION = "3.13"
"""That of the worker which the rehearsal runs."""


@dataclass(frozen=True)
class Names:
    subscription: str
    group: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[-\w.()]{1,90}(?<!\.)", self.group):
            raise Misconfigured(
                f"{quoted(self.group)} cannot name a resource group: up to 90 letters, digits and - _ ( ) . will do, "
                "but no dot at the end."
            )

    @property
    def app(self) -> str:
        """Also of its plan, the vault, the monitoring and the lifecycle topic."""
        return f"taskstate-{self._unique('')}"

    @property
    def host_storage(self) -> str:
        return f"taskstatehost{self._unique('')}"

    def account(self, account: str | None) -> str:
        """Of a Cosmos account and its storage account. `account` is None for the hub."""
        return f"ts{(account or 'hub')[:12]}{self._unique(account or '')}"

    @staticmethod
    def is_account(name: str) -> bool:
        """Whether `account` could have made this name: a group may hold others' resources too."""
        return re.fullmatch(r"ts[a-z0-9]{1,12}[0-9a-f]{10}", name) is not None

    def _unique(self, part: str) -> str:
        """Most of these names become host names, which all of Azure shares."""
        return hashlib.sha256(f"{self.subscription}/{self.group}/{part}".lower().encode()).hexdigest()[:10]
