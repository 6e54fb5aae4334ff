"""The JSON Schema of each file, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from liftbench.agents.options import BuiltinOptions
from liftbench.config import mcpbr
from liftbench.config.schema import BenchmarkFile, ExperimentFile

_VARIABLE = {"type": "string", "pattern": r"\$\{"}


class _AsTyped(GenerateJsonSchema):
    """Generates a schema that takes a bare number as text, and a ${VARIABLE} as a number."""

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [super().int_schema(schema), _VARIABLE]}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [super().float_schema(schema), _VARIABLE]}

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [super().bool_schema(schema), _VARIABLE]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema(*, benchmark: bool) -> dict[str, Any]:
    model = BenchmarkFile if benchmark else ExperimentFile
    schema = {
        "$schema": _AsTyped.schema_dialect,
        **model.model_json_schema(schema_generator=_AsTyped),
    }
    if benchmark:
        return schema
    sections = schema["$defs"]
    options = BuiltinOptions.model_json_schema(schema_generator=_AsTyped)
    sections.update(options["$defs"])
    sections["ArmSection"]["type"] = ["object", "null"]
    sections["RenderSection"]["type"] = ["object", "string"]
    for key in ("model", "effort"):
        one = sections["ArmSection"]["properties"][key]
        one["anyOf"] = [*one["anyOf"], {"type": "array", "items": one["anyOf"][0]}]
    sections["StepSection"]["properties"]["timeout"]["anyOf"].append({"type": "string"})
    for section in (schema, sections["ArmSection"]):
        section["properties"]["options"]["properties"] = options["properties"]
    ignored = {"deprecated": True, "description": "A key of mcpbr's that liftbench ignores."}
    schema["properties"].update(dict.fromkeys(sorted(mcpbr.UNSUPPORTED), ignored))
    return schema
