"""`taskstate deploy` with Windows's gaps imitated."""

import pytest

from state.deploy import tools
from taskstate.protocol.errors import Misconfigured
from tests.deploy.rig import KEY, SAMPLE
from tests.support.windows import COMMAND, windows

KNOWN_KEY_AND_TWO_CHECKS = f"""
from types import SimpleNamespace
from state.deploy import signingkeys
from taskstate.verify import running

signingkeys.secrets = SimpleNamespace(token_hex=lambda _bytes: {KEY!r})
del running.CHECKS[2:]
"""


def test_a_deployment_runs_to_its_end(live_terminal, app_url, tmp_path):
    arguments = live_terminal.arguments("--yes", "--config", SAMPLE)
    done = windows(tmp_path, "deploy", *arguments, program=KNOWN_KEY_AND_TWO_CHECKS + COMMAND)
    assert (done.returncode, done.stdout) == (0, f"TASKSTATE_URL={app_url}\n".encode()), done.stderr
    assert b"$env:TASKSTATE_SIGNING_KEYS = (az keyvault" in done.stderr


def test_a_batch_file_gets_every_argument_in_quotes(monkeypatch):
    monkeypatch.setattr(tools, "find_tool", lambda name: rf"C:\Program Files (x86)\CLI2\{name}.CMD")
    assert tools.command_line("az", ["group", "--name=a(b)", "--file=C:\\R&D^\\"]) == (
        r'"C:\Program Files (x86)\CLI2\az.CMD" "group" "--name=a(b)" "--file=C:\R&D^\\"'
    )
    for unsafe in ("%PATH%", 'a" & calc "', "a\nb"):
        with pytest.raises(Misconfigured, match="cannot be passed to"):
            tools.command_line("func", [unsafe])
