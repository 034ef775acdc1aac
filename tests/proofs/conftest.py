from contextlib import ExitStack

import pytest
from coverage import Coverage


@pytest.fixture(autouse=True)
def untraced():
    """The proofs spend their time computing, and tracing them for coverage would multiply it.

    pytest-cov starts two measurements in a worker of xdist, and its `no_cover` pauses only one of them.
    """
    with ExitStack() as paused:
        while measurement := Coverage.current():
            measurement.stop()
            paused.callback(measurement.start)
        yield
