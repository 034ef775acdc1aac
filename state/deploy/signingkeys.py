"""The signing keys in Key Vault: made once, and from then on only read."""

from __future__ import annotations

import secrets
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from state.config.settings import parse_signing_keys
from state.deploy.names import SIGNING_KEYS_SECRET
from state.deploy.tools import Az
from taskstate.protocol.errors import Misconfigured


def ensure_signing_key(az: Az, vault: str, valid_days: int | None) -> str:
    """Returns the key that signs. If there is none, it makes a secret that expires within `valid_days`."""
    # Only a listing that succeeds shows that there is no key. A read that fails may have failed for any reason.
    if all(secret["name"].lower() != SIGNING_KEYS_SECRET for secret in az("keyvault secret list", vault_name=vault)):
        _create(az, vault, valid_days)
    source = f"the secret {SIGNING_KEYS_SECRET} of the vault {vault}"
    keys = parse_signing_keys(az("keyvault secret show", vault_name=vault, name=SIGNING_KEYS_SECRET)["value"], source)
    if not keys:
        raise Misconfigured(f"There is no key in {source}.")
    return keys[0]


def _create(az: Az, vault: str, valid_days: int | None) -> None:
    # A policy counts the days by the vault's clock, so an hour is taken off for a clock here that is ahead.
    expires = valid_days and f"{datetime.now(UTC) + timedelta(days=valid_days, hours=-1):%Y-%m-%dT%H:%M:%SZ}"
    with tempfile.TemporaryDirectory() as private:
        file = Path(private, "key")
        file.write_text(secrets.token_hex(32))
        az.text(
            "keyvault secret set",
            vault_name=vault,
            name=SIGNING_KEYS_SECRET,
            file=file,
            content_type="text/plain",  # Microsoft's landing zones deny a secret that has none
            expires=expires or None,
            output="none",
        )
