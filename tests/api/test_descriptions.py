"""The OpenAPI document says what its parameters and fields mean."""

import json

from state.api import openapi
from state.api.routes import ENDPOINTS

DOCUMENT = json.loads(openapi.document(ENDPOINTS))


def test_every_parameter_is_described_unless_its_values_say_it_all():
    parameters = [
        one for path in DOCUMENT["paths"].values() for method in path.values() for one in method["parameters"]
    ]
    assert {one["name"] for one in parameters if not one["description"]} == {"status"}


def test_a_fields_docstring_describes_it_in_every_shape_that_has_it():
    schemas = DOCUMENT["components"]["schemas"]
    assert "full key" in schemas["Entry"]["properties"]["id"]["description"]  # inherited
    assert "counts the task's attempts" in schemas["AttemptInfo"]["properties"]["number"]["description"]  # nested
    assert schemas["AttemptBody"]["properties"]["lease"]["description"].endswith(
        "heartbeat. In seconds. By default 60."
    )
