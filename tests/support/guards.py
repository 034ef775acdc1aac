"""What every test runs under, in the main suite and in the integrations. Each conftest.py imports these by name."""

import gc
import signal

import pytest

from tests.proofs.scale import SCALE

RING_AGAIN_SECONDS = 60


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """The long run multiplies the timeout too. One from the command line is taken as it is."""
    if config.option.timeout is None:
        config.option.timeout = float(config.getini("timeout")) * SCALE


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(settings):
    """The alarm repeats, since an event loop or Hypothesis can swallow its exception, and a cleanup can hang too."""
    handled = yield
    if signal.getitimer(signal.ITIMER_REAL)[0]:
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, min(settings.timeout, RING_AGAIN_SECONDS))
    return handled


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """Keeps the imported modules out of the collections below, which they would make slow."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def collected_garbage(request):
    """What a test left open warns when it is collected. This makes that the test's own failure, not a later one's."""
    yield
    request.node.funcargs.clear()  # pytest would hold the fixtures' values until after the teardown
    gc.collect()
