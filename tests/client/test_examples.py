import subprocess
import sys

from tests.support.manual import blocks
from tests.support.processes import ROOT, environment


def run(example, server, token):
    env = environment(TASKSTATE_URL=server.url, TASKSTATE_TOKEN=token)
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / example], env=env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_readme_program_runs_as_written(server, token):
    program = next(text for language, text in blocks("../README.md") if language == "python")
    env = environment(TASKSTATE_URL=server.url, TASKSTATE_TOKEN=token)
    assert subprocess.check_output([sys.executable, "-c", program], env=env, timeout=300) == b"b'Oslo,12\\n'\n"


def test_the_export_survives_a_killed_and_a_hung_worker_and_leaves_only_its_result(server, token):
    assert run("export.py", server, token) == [
        "the first worker starts at part 0",
        "the second worker starts at part 3",
        "the task is stale: the second worker has gone quiet",
        "the third worker starts at part 7",
        "the second worker was superseded, and stopped",
        "the task succeeded; cleanup removed 14 entries and 13 blobs",
        "left: [('report', 'third')]",
        "the report is complete: True",
    ]


def test_the_cart_spends_its_coupon_once_and_keeps_tenants_apart(server):
    assert run("cart.py", server, server.token(["state:read", "state:write", "state:delete"], isolation="*")) == [
        "five clicks redeemed the coupon 1 time",
        "acme owes 5000, zenith owes 9900",
        "an idle cart expires after 1800 seconds",
    ]
