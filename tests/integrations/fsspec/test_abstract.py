"""fsspec's own suite."""

import pytest
from fsspec import filesystem
from fsspec.tests import abstract


class TestTaskState(
    abstract.AbstractFixtures,
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
    abstract.AbstractPutTests,
):
    @pytest.fixture
    def fs(self, taskstate_client):
        return filesystem("taskstate")

    # In the second, the names that the suite makes fall on both sides of what fits in a key.
    @pytest.fixture(
        params=["DefaultStateStore/tasks/Export-7", "DefaultStateStore/state/" + "Long" * 92], ids=["task", "long"]
    )
    def fs_path(self, request):
        return request.param

    @pytest.fixture
    def supports_empty_directories(self):
        return True
