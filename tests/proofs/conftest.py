import pytest


@pytest.fixture(autouse=True)
def untraced(no_cover):
    """The proofs spend their time computing, and tracing them for coverage would multiply it."""
