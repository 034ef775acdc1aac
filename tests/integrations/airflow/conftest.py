import os
import tempfile
from unittest.mock import patch

import pytest

HOME = tempfile.TemporaryDirectory()
os.environ["AIRFLOW_HOME"] = HOME.name  # Airflow writes there as soon as a test module imports it


def pytest_unconfigure():
    HOME.cleanup()


@pytest.fixture(autouse=True)
def own_environment():
    """A task sets a variable for its subprocesses, and here the tasks run in the tests' process."""
    with patch.dict(os.environ):
        yield
