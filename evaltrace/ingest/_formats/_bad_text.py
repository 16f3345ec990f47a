"""Protobuf refuses a whole message for one string that is not UTF-8, and the Collector passes such strings on."""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def _copy(file: Any, pool: Any) -> None:
    for needed in file.dependencies:
        _copy(needed, pool)
    described = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    messages = list(described.message_type)
    for message in messages:
        messages += message.nested_type
        for field in message.field:
            if field.type == _Field.TYPE_STRING:
                field.type = _Field.TYPE_BYTES
    pool.Add(described)


@functools.cache
def _with_bytes_for_text(kind: Any) -> Any:
    _copy(kind.DESCRIPTOR.file, pool := descriptor_pool.DescriptorPool())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(kind.DESCRIPTOR.full_name))


def _mend(message: Any, real: Any) -> None:
    for field, value in message.ListFields():
        own = real.fields_by_number[field.number]
        if own.type == _Field.TYPE_MESSAGE:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _mend(inner, own.message_type)
        elif own.type == _Field.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, value.decode(errors="replace").encode())


def with_valid_text(kind: Any, data: bytes) -> bytes:
    """Raises DecodeError if more than its text is wrong."""
    _mend(message := _with_bytes_for_text(kind).FromString(data), kind.DESCRIPTOR)
    return bytes(message.SerializeToString())
