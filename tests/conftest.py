import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import emulators as emulation
from tests.support.app import App
from tests.support.guards import (  # noqa: F401 - fixtures and hooks
    collected_garbage,
    frozen_imports,
    pytest_configure,
    pytest_timeout_set_timer,
)

# Seeded, and never timed. PROOF_SCALE multiplies the seeded suites for a long run by hand.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_real_settings(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith("TASKSTATE_") and not name.startswith("TASKSTATE_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def running_emulators(tmp_path_factory):
    with emulation.running(tmp_path_factory.mktemp("emulators")) as running:
        yield running


@pytest.fixture
def emulators(running_emulators):
    running_emulators.empty()
    return running_emulators


@pytest.fixture(params=["embedded", "azure"])
def backend(request):
    """The emulators, or None for the embedded backend."""
    return request.getfixturevalue("emulators") if request.param == "azure" else None


@pytest.fixture
async def make_app(backend, tmp_path):
    made = []

    def make(stores="", **settings):
        made.append(App(tmp_path, backend, stores, settings))
        return made[-1]

    yield make
    for app in made:
        await app.aclose()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def api(app):
    return app.api
