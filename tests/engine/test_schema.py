"""The request models, and the OpenAPI document that FastAPI makes of them."""

import pytest

from launchbay.binding.variants import apply_variant
from launchbay.protocol.code import BUILD_FIELDS, CODE_FIELDS
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.model import validate
from launchbay.protocol.requests import TUNE_REQUEST, CodeFields
from launchbay.protocol.values import VALUE


def test_every_route_and_field_is_described(cpu_server):
    document = cpu_server.http.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    fields = {f"{name}.{field}": each for name in schemas for field, each in schemas[name]["properties"].items()}
    assert len(fields) > 200 and not [name for name, each in fields.items() if not each.get("description")]
    for path, operations in document["paths"].items():
        for operation in operations.values():
            assert operation["description"] and "default" in operation["responses"]
            assert ("security" in operation) == (path not in ("/healthz", "/readyz", "/metrics"))


def test_the_code_fields_are_those_that_a_module_is_known_by():
    assert CodeFields.model_fields.keys() == {*CODE_FIELDS, *BUILD_FIELDS}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"data": [1], "fill": 2}, "has both data and fill"),
        ({"fill": None}, '"fill": null'),
        ({"data": [1], "offset": 1}, 'goes only with "array"'),
        ({"array": "x", "shape": [1]}, 'in the entry of "arrays"'),
        ({"value": 1, "shape": [1]}, '"shape" beside "value"'),
        ({"rendom": {}}, 'Did you mean "random"?'),
        ({"dtype": "flaot32"}, 'Did you mean "float32"?'),
    ],
)
def test_a_value_of_no_one_kind_is_refused(value, cause):
    with pytest.raises(InvalidRequest) as refusal:
        validate(VALUE, value, "x")
    assert cause in refusal.value.detail and f'"{refusal.value.fields[0]}"' in refusal.value.detail


@pytest.mark.parametrize(
    ("base", "override", "merged"),
    [
        ({"shape": [2], "random": {"seed": 1}}, {"shape": [4]}, {"shape": [4], "random": {"seed": 1}}),
        ({"dtype": "int8", "shape": [2], "fill": 1}, {"range": {}}, {"dtype": "int8", "shape": [2], "range": {}}),
        ({"dtype": "int32", "value": 1}, 3, {"dtype": "int32", "value": 3}),
        ({"array": "a", "offset": 2}, [1], {"data": [1]}),
        ({"fields": {"a": 1, "b": 2}}, {"fields": {"b": 3}}, {"fields": {"a": {"value": 1}, "b": {"value": 3}}}),
    ],
)
def test_a_variant_amends_a_value_or_replaces_its_content(base, override, merged):
    request = validate(TUNE_REQUEST, {"args": {"x": base}, "expect": {}, "variants": [{"args": {"x": override}}]})
    assert apply_variant(request, request.variants[0]).args["x"] == validate(VALUE, merged)
