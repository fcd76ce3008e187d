"""An OpenAPI document as one HTML page, with no script and nothing to load."""

import json
from collections.abc import Iterator
from html import escape
from typing import Any

from thumbtrio.api.openapi import Schema

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
section { margin: 2rem 0 }
section:target h3 { text-decoration: underline }
table { width: 100%; margin: 1rem 0; border-collapse: collapse }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #8884; text-align: left }
td { vertical-align: top }
code { overflow-wrap: anywhere }
"""
_COMBINATIONS = {"anyOf": " or ", "oneOf": " or ", "allOf": " and "}
_SHOWN = {"$ref", "type", "items", "enum", "properties", "required", "title", "description"}
_SHOWN.update(_COMBINATIONS)


def reference_page(document: Schema, link: str) -> str:
    """`link` leads from the page to the document itself."""
    info = document["info"]
    title = escape(info["title"])
    return "\n".join(
        (
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
            f'<p>{escape(info["version"])}. <a href="{escape(link)}">OpenAPI document</a></p>',
            "<h2>Operations</h2>",
            *(
                _section(operation["operationId"], f"{method.upper()} {path}", _call(operation))
                for path, operations in document["paths"].items()
                for method, operation in operations.items()
            ),
            "<h2>Schemas</h2>",
            *(
                _section(name, name, _definition(schema))
                for name, schema in sorted(document["components"]["schemas"].items())
            ),
        )
    )


def _section(anchor: str, heading: str, parts: Iterator[str]) -> str:
    return f'<section id="{escape(anchor)}"><h3>{escape(heading)}</h3>{"".join(parts)}</section>'


def _call(operation: Schema) -> Iterator[str]:
    yield f"<p>{escape(operation.get('summary', ''))}</p>"
    if operation.get("security"):
        yield "<p>Needs <code>Authorization: Bearer TOKEN</code>.</p>"
    if parameters := operation.get("parameters"):
        rows = [_field(each["name"], each["schema"], each["required"]) for each in parameters]
        yield _table(("Parameter", "Type", "Notes"), rows)
    if body := operation.get("requestBody"):
        yield f"<p>Body: {_content(body)}</p>"
    rows = [
        (escape(status), _content(response), escape(response["description"]))
        for status, response in operation["responses"].items()
    ]
    yield _table(("Status", "Body", "Meaning"), rows)


def _definition(schema: Schema) -> Iterator[str]:
    yield f"<p>{escape(schema.get('description', ''))}</p>"
    yield _type(schema)


def _field(name: str, schema: Schema, required: bool) -> tuple[str, str, str]:
    notes = "<b>Required.</b> " * required + escape(schema.get("description", ""))
    return f"<code>{escape(name)}</code>", _type(schema), notes


def _content(message: Schema) -> str:
    return ", ".join(
        f"{_type(content['schema'])} as {escape(media_type)}"
        for media_type, content in message.get("content", {}).items()
    )


def _type(schema: Schema) -> str:
    parts = []
    if "$ref" in schema:
        name = escape(schema["$ref"].rpartition("/")[2])
        parts.append(f'<a href="#{name}">{name}</a>')
    if "enum" in schema:
        parts.append(" or ".join(map(_json, schema["enum"])))
    elif (kinds := schema.get("type")) and "properties" not in schema:
        items = f" of {_type(schema['items'])}" if "items" in schema else ""
        kinds = [kinds] if isinstance(kinds, str) else kinds
        parts.append(" or ".join(escape(kind) + items * (kind == "array") for kind in kinds))
    for key, word in _COMBINATIONS.items():
        parts.append(word.join(map(_type, schema.get(key, ()))))
    if fields := schema.get("properties"):
        required = schema.get("required", ())
        rows = [_field(name, field, name in required) for name, field in fields.items()]
        parts.append(_table(("Field", "Type", "Notes"), rows))
    if rules := _rules(schema):
        parts.append(f"({rules})")
    return " ".join(filter(None, parts)) or "any"


def _rules(schema: Schema) -> str:
    """Every keyword that is not shown in another way, as JSON Schema spells it."""
    return ", ".join(f"{escape(key)} {_json(schema[key])}" for key in schema if key not in _SHOWN)


def _json(value: Any) -> str:
    return f"<code>{escape(json.dumps(value, ensure_ascii=False))}</code>"


def _table(headings: tuple[str, str, str], rows: list[tuple[str, str, str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join("<tr><td>{}</td><td>{}</td><td>{}</td></tr>".format(*row) for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"
