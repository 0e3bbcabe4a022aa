"""Aseba's wire format: a payload length in bytes, a source node and a type, then the payload.

All three are little-endian 16-bit words. There is no start marker, sequence number or checksum.
"""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

HEADER = struct.Struct("<3H")
# The high byte of every type that a node sends. It is the last byte of a header.
REPLY_TYPE_BYTE = b"\x90"
_HOST_NODE_ID = 0


class MessageType(IntEnum):
    """The types of Aseba's system messages. A node sends 0x90xx, and the host 0xA0xx."""

    DESCRIPTION = 0x9000
    VARIABLE_DESCRIPTION = 0x9001
    EVENT_DESCRIPTION = 0x9002
    NATIVE_DESCRIPTION = 0x9003
    VARIABLES = 0x9005
    ERROR = 0x9009
    EXECUTION_STATE = 0x900A
    NODE_PRESENT = 0x900C
    DEVICE_INFO = 0x900D
    SET_BYTECODE = 0xA001
    RUN = 0xA003
    HALT = 0xA006
    GET_VARIABLES = 0xA00B
    SET_VARIABLES = 0xA00C
    WRITE_FLASH = 0xA00D
    GET_DESCRIPTION = 0xA010
    LIST_NODES = 0xA011
    GET_DEVICE_INFO = 0xA012
    GET_DESCRIPTION_FRAGMENT = 0xA015


class Message(NamedTuple):
    """A received message, without its length and source."""

    type: int
    payload: bytes


@dataclass(frozen=True)
class Target:
    """A node's description of its memory, events and native functions."""

    name: str
    code_words: int
    variable_words: int
    named_words: int  # the variables from this address on are free for programs
    variables: dict[str, int]  # addresses by name
    events: list[str]
    natives: list[str]


def encode_message(message_type: int, *words: int) -> bytes:
    """Return a message from the host. `words` may be signed or unsigned."""
    payload = struct.pack(f"<{len(words)}H", *(word & 0xFFFF for word in words))
    return HEADER.pack(len(payload), _HOST_NODE_ID, message_type) + payload


def parse_replies(stream: bytes, node_id: int) -> list[Message]:
    """Return the intact messages of `node_id` in `stream`.

    Headers are located by their source and type, so a truncated message costs only itself.
    """
    pattern = b".." + re.escape(struct.pack("<H", node_id)) + b"[\x00-\x0f]" + REPLY_TYPE_BYTE
    starts = [match.start() for match in re.finditer(pattern, stream, re.DOTALL)]
    messages = []
    for start, end in zip(starts, [*starts[1:], len(stream)], strict=False):
        length, _, message_type = HEADER.unpack_from(stream, start)
        payload = stream[start + HEADER.size : end]
        if len(payload) >= length:
            messages.append(Message(message_type, payload[:length]))
    return messages


def select_payloads(messages: Sequence[Message], message_type: int) -> list[bytes]:
    """Return the payloads of the messages of one type, in order."""
    return [message.payload for message in messages if message.type == message_type]


def parse_string(payload: bytes) -> str:
    """Return the string at the start of `payload`, whose first byte is its length."""
    return payload[1 : 1 + payload[0]].decode(errors="replace")


def parse_section_sizes(header: bytes) -> dict[MessageType, int]:
    """Return how many variables, events and natives a description's first message announces."""
    *_, variable_count, event_count, native_count = _parse_header_words(header)
    return {
        MessageType.VARIABLE_DESCRIPTION: variable_count,
        MessageType.EVENT_DESCRIPTION: event_count,
        MessageType.NATIVE_DESCRIPTION: native_count,
    }


def parse_target(header: bytes, sections: dict[MessageType, list[bytes]]) -> Target:
    """Build a Target from a complete description. Raises struct.error or IndexError if it is corrupt."""
    _, code_words, _, variable_words, *_ = _parse_header_words(header)
    variables = {}
    address = 0
    for payload in sections[MessageType.VARIABLE_DESCRIPTION]:
        variables[parse_string(payload[2:])] = address
        address += struct.unpack_from("<H", payload)[0]
    events = [parse_string(payload) for payload in sections[MessageType.EVENT_DESCRIPTION]]
    natives = [parse_string(payload) for payload in sections[MessageType.NATIVE_DESCRIPTION]]
    return Target(parse_string(header), code_words, variable_words, address, variables, events, natives)


def _parse_header_words(header: bytes) -> tuple[int, ...]:
    """Return the protocol version, the sizes of code, stack and variables, and the three section sizes."""
    return struct.unpack_from("<7H", header, 1 + header[0])
