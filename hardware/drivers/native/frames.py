"""The frames of Messor's firmware: a type, a sequence number, a body and a CRC-32.

On the link, a frame is COBS-encoded and enclosed in two zero bytes.
"""

import zlib
from typing import NamedTuple

from cobs import cobs

DELIMITER = b"\0"
_HEADER_BYTES = 2
_CRC_BYTES = 4


class Frame(NamedTuple):
    """A request or a reply. A reply repeats the sequence number of its request."""

    type: int
    sequence: int
    body: bytes = b""

    def encode(self) -> bytes:
        """Return the bytes to transmit, including both delimiters."""
        packet = bytes([self.type, self.sequence]) + self.body
        return DELIMITER + cobs.encode(packet + zlib.crc32(packet).to_bytes(_CRC_BYTES, "little")) + DELIMITER


def decode_frame(encoded: bytes) -> Frame | None:
    """Decode the bytes between two delimiters. Returns None if the encoding or the CRC is invalid."""
    try:
        packet = cobs.decode(encoded)
    except cobs.DecodeError:
        return None
    content = packet[:-_CRC_BYTES]
    if len(content) < _HEADER_BYTES or zlib.crc32(content) != int.from_bytes(packet[-_CRC_BYTES:], "little"):
        return None
    return Frame(content[0], content[1], content[_HEADER_BYTES:])
