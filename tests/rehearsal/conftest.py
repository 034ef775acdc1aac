import httpx
import pytest

from rehearsal.front import running_front
from rehearsal.running import rehearse


@pytest.fixture(scope="module")
def rehearsal(tmp_path_factory):
    """In this process, so that a test can pause a trigger. Its tests share it, so each uses ids of its own."""
    with rehearse(tmp_path_factory.mktemp("rehearsal")) as rehearsal:
        yield rehearsal


@pytest.fixture(scope="module")
def fronts(rehearsal):
    """Two fronts for the one worker, by whether they send the raw path."""
    log = rehearsal.folder / "second-front.log"
    with running_front(rehearsal.worker, rehearsal.sizing, log, raw_path=True) as second:
        yield {False: rehearsal.front, True: second}


@pytest.fixture
def http(rehearsal):
    headers = {"authorization": f"Bearer {rehearsal.admin_token()}"}
    with httpx.Client(base_url=f"{rehearsal.url}/api/v1", headers=headers, timeout=120) as http:
        yield http
