"""Our .proto files against a record of NVIDIA's names and numbers, if one is at hand."""

import json
import os
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from tests.peers import wire

RECORD = os.environ.get("THUMBTRIO_WIRE_JSON")
OMNIVERSE = [file.name for file in wire.FILES if file.package.startswith("nvidia.")]


def type_name(field):
    if field.message_type and field.message_type.GetOptions().map_entry:
        return f"map<{','.join(map(type_name, field.message_type.fields))}>"
    named = field.message_type or field.enum_type
    return named.full_name if named else FieldDescriptorProto.Type.Name(field.type)[5:].lower()


def describe(field):
    facts = {"number": field.number, "type": type_name(field)}
    if oneof := field.containing_oneof:
        facts |= {"label": "optional"} if oneof.name.startswith("_") else {"oneof": oneof.name}
    elif field.is_repeated and not facts["type"].startswith("map<"):
        facts["label"] = "repeated"
    return facts


def with_nested(messages):
    for message in messages:
        if not message.GetOptions().map_entry:
            yield message
            yield from with_nested(message.nested_types)


@pytest.mark.skipif(not RECORD, reason="THUMBTRIO_WIRE_JSON names no record")
@pytest.mark.parametrize("name", OMNIVERSE)
def test_names_and_numbers_match(name):
    """What we serve matches in full. Of the Storage API, we declare only what we use."""
    file = wire.POOL.FindFileByName(name)
    recorded = json.loads(Path(RECORD).read_text())["packages"][file.package]

    def check(kind, descriptor, ours):
        theirs = recorded[kind][descriptor.full_name.removeprefix(f"{file.package}.")]
        assert ours == ({key: theirs[key] for key in ours} if "storage" in name else theirs)

    messages = list(with_nested(file.message_types_by_name.values()))
    for message in messages:
        check("messages", message, {field.name: describe(field) for field in message.fields})
    for scope in file, *messages:
        for enum in scope.enum_types_by_name.values():
            check("enums", enum, {value.name: value.number for value in enum.values})
    for service in file.services_by_name.values():
        methods = {
            method.name: {
                "request": method.input_type.full_name,
                "response": method.output_type.full_name,
                "client_streaming": method.client_streaming,
                "server_streaming": method.server_streaming,
            }
            for method in service.methods
        }
        check("services", service, methods)
