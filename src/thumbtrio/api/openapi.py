"""Builds an OpenAPI document from the pydantic models that validate an API's requests."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

Schema = dict[str, Any]
Body = type[BaseModel] | str
"""A model, or the name of a schema that is written by hand."""

_REFERENCE = "#/components/schemas/{model}"


def reference(name: str) -> Schema:
    return {"$ref": _REFERENCE.format(model=name)}


def query_parameters(model: type[BaseModel]) -> list[Schema]:
    schema = model.model_json_schema()
    required = schema.get("required", ())
    return [
        {"name": name, "in": "query", "required": name in required, "schema": field}
        for name, field in schema["properties"].items()
    ]


class Builder:
    """Remembers each model that it refers to, so that the document defines them all."""

    def __init__(self, title: str, version: str, bearer_scheme: str) -> None:
        self.bearer: list[Schema] = [{bearer_scheme: []}]
        self._info = {"title": title, "version": version}
        self._schemes = {bearer_scheme: {"type": "http", "scheme": "bearer"}}
        self._models: dict[type[BaseModel], None] = {}

    def schema(self, body: Body) -> Schema:
        if isinstance(body, str):
            return reference(body)
        self._models[body] = None
        return reference(body.__name__)

    def response(self, description: str, body: Body) -> Schema:
        return {"description": description, "content": self._content(body)}

    def operation(
        self, name: str, responses: Mapping[int, Schema], body: Body | None = None, **fields: Any
    ) -> Schema:
        if body:
            fields["requestBody"] = {"required": True, "content": self._content(body)}
        by_status = {str(status): responses[status] for status in sorted(responses)}
        return {"operationId": name, **fields, "responses": by_status}

    def document(self, paths: Schema, **fields: Any) -> Schema:
        _, generated = models_json_schema(
            [(model, "validation") for model in self._models], ref_template=_REFERENCE
        )
        return {
            "openapi": "3.1.0",
            "info": self._info,
            **fields,
            "paths": paths,
            "components": {"schemas": generated["$defs"], "securitySchemes": self._schemes},
        }

    def _content(self, body: Body) -> Schema:
        return {"application/json": {"schema": self.schema(body)}}
