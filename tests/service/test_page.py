import re

import pytest

from thumbtrio.api.page import reference_page
from thumbtrio.api.thumbnails.openapi import openapi


@pytest.fixture
def document():
    return openapi({"encoding_format": "WEBP"})


def section(page, anchor):
    return re.search(f'<section id="{anchor}">(.*?)</section>', page, re.DOTALL)[1]


def test_every_operation_and_field_is_described(document):
    page = reference_page(document, "openapi.json")
    for operations in document["paths"].values():
        for operation in operations.values():
            text = section(page, operation["operationId"])
            assert all(f"<td>{status}</td>" in text for status in operation["responses"])
            assert all(f">{each['name']}<" in text for each in operation.get("parameters", ()))
    for name, schema in document["components"]["schemas"].items():
        assert all(f">{field}<" in section(page, name) for field in schema.get("properties", ()))
    assert "maxLength <code>4096</code>" in section(page, "Error")
    assert ">error_message<" in section(page, "CreateReply")


def test_the_page_loads_nothing_and_its_links_lead_somewhere(document):
    page = reference_page(document, "openapi.json")
    anchors = {f"#{name}" for name in re.findall(r' id="(.*?)"', page)}
    assert set(re.findall(r' href="(.*?)"', page)) - anchors == {"openapi.json"}
    assert not re.search(r"<script|<link| src=|url\(", page)


def test_text_stays_text(document):
    markup = '"><img>'
    field = {"description": markup, "enum": [markup], "default": markup}
    document["components"]["schemas"][markup] = {"properties": {markup: field}}
    assert "<img" not in reference_page(document, markup)
