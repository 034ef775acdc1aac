"""The signing keys in Key Vault: made once, and from then on only read."""

from __future__ import annotations

import secrets
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from state.config.settings import parse_signing_keys
from state.deploy.names import SIGNING_KEYS_SECRET, Names
from state.deploy.templates import write_parameters
from state.deploy.tools import Az
from taskstate.protocol.errors import Misconfigured

_TEMPLATE = Path(__file__).with_name("signing-key.json")
"""It is not in Bicep, because older versions of that lack `@onlyIfNotExists()`."""


def ensure_signing_key(az: Az, names: Names, valid_days: int | None) -> str:
    """Returns the key that signs. If there is none, it makes a secret that expires within `valid_days`."""
    vault = names.app
    # Only a listing that succeeds shows that there is no key. A read that fails may have failed for any reason.
    if all(secret["name"].lower() != SIGNING_KEYS_SECRET for secret in az("keyvault secret list", vault_name=vault)):
        _create(az, names, valid_days)
    source = f"the secret {SIGNING_KEYS_SECRET} of the vault {vault}"
    keys = parse_signing_keys(az("keyvault secret show", vault_name=vault, name=SIGNING_KEYS_SECRET)["value"], source)
    if not keys:
        raise Misconfigured(f"There is no key in {source}.")
    return keys[0]


def _create(az: Az, names: Names, valid_days: int | None) -> None:
    """Makes the secret, unless another run has made it since the listing.

    Key Vault has no conditional write, so this goes through Resource Manager. That skips a resource which exists, and
    refuses a deployment while another of the same name is running.
    """
    # A policy counts the days by the vault's clock, so an hour is taken off for a clock here that is ahead.
    expires = valid_days and int((datetime.now(UTC) + timedelta(days=valid_days, hours=-1)).timestamp())
    values = {
        "name": f"{names.app}/{SIGNING_KEYS_SECRET}",
        "key": secrets.token_hex(32),
        "attributes": {"exp": expires} if expires else {},
    }
    with tempfile.TemporaryDirectory() as private:
        parameters = Path(private, "parameters.json")
        write_parameters(parameters, values)
        az.text(
            "deployment group create",
            resource_group=names.group,
            name="taskstate-signing-key",
            mode="Incremental",
            template_file=_TEMPLATE,
            parameters=parameters,
            output="none",
        )
