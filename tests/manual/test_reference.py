"""The reference pages name all that the code has."""

import re

from state.api.app import ENDPOINTS
from taskstate.protocol import errors
from tests.support.manual import DOCS


def test_the_api_page_names_every_route_and_no_other():
    table = (DOCS / "reference/http.md").read_text().split("\n## Routes\n")[1].split("\n## ")[0]
    named = {
        (method, path)
        for methods, paths in re.findall(r"((?:`[A-Z]+`,? )+)on ([^;|]+)", table)
        for method in re.findall(r"\w+", methods)
        for path in re.findall(r"`(.+?)`", paths)
    }
    base = re.compile(r"^/stores/\{store\}(/tasks/\{taskId\})?(?!/references|/tasks)")
    routes = {
        (endpoint.method, base.sub("BASE", endpoint.path).replace("storeName", "store")) for endpoint in ENDPOINTS
    }
    assert named == routes | {("GET", "/openapi.json")}


def test_troubleshooting_explains_every_error_code():
    page = (DOCS / "troubleshooting.md").read_text()
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, errors.StateError)]
    assert len(kinds) > 30 and [kind.code for kind in kinds if f"`{kind.code}`" not in page] == []
