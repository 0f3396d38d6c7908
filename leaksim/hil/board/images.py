"""The files that programmers take."""

from __future__ import annotations

from collections.abc import Sequence

_LINE_BYTES = 16
_DATA, _END, _LINEAR_BASE = 0, 1, 4


def raw_image(pieces: Sequence[tuple[int, bytes]], flash: range) -> bytes:
    """From the start of flash, in whole words. The harness itself sets up whatever lies in RAM."""
    image = bytearray()
    for address, data in pieces:
        if address in flash:
            image += b"\xff" * (address - flash.start - len(image)) + data
    return bytes(image + b"\xff" * (-len(image) % 4))


def intel_hex(image: bytes, base: int) -> str:
    lines = []
    for offset in range(0, len(image), _LINE_BYTES):
        bank, address = divmod(base + offset, 1 << 16)
        if not offset or not address:
            lines.append(_record(_LINEAR_BASE, 0, bank.to_bytes(2)))
        lines.append(_record(_DATA, address, image[offset : offset + _LINE_BYTES]))
    return "".join([*lines, _record(_END, 0, b"")])


def _record(kind: int, address: int, data: bytes) -> str:
    body = bytes([len(data), *address.to_bytes(2), kind, *data])
    return f":{body.hex().upper()}{-sum(body) & 0xFF:02X}\n"
