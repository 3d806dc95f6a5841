"""A LevelDB database of one sorted table, laid out as LevelDB's doc/table_format.md and doc/log_format.md say.

No maintained Python package writes one: what RocksDB writes, LevelDB cannot read.
"""

import os
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import google_crc32c

_MAGIC = 0xDB4775248B80FB57
_STORED = struct.pack("<Q", 1)  # ends every key: sequence number 0, and a value rather than a deletion
_UNCOMPRESSED, _WHOLE_RECORD = b"\0", b"\1"
_COMPARATOR, _LOG_NUMBER, _NEXT_FILE, _LAST_SEQUENCE, _NEW_FILE = 1, 2, 3, 4, 7  # the manifest's tags
_LAST_LEVEL = 6  # whose tables are never compacted
_MANIFEST, _TABLE = 1, 2  # file numbers


def write_leveldb(folder: Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    """There must be at least one record, and the keys must rise."""
    with (folder / f"{_TABLE:06}.ldb").open("wb") as table:
        index = [(key + _STORED, _write_block(table, [(key + _STORED, value)])) for key, value in records]
        handles = _write_block(table, []) + _write_block(table, index)
        table.write(struct.pack("<40sQ", handles, _MAGIC))
        size = table.tell()
    edit = _varints(_COMPARATOR) + _sized(b"leveldb.BytewiseComparator")
    edit += _varints(_LOG_NUMBER, 0, _NEXT_FILE, _TABLE + 1, _LAST_SEQUENCE, 0, _NEW_FILE, _LAST_LEVEL, _TABLE, size)
    edit += _sized(index[0][0]) + _sized(index[-1][0])
    header = _checksum(_WHOLE_RECORD + edit) + struct.pack("<H", len(edit)) + _WHOLE_RECORD
    manifest = f"MANIFEST-{_MANIFEST:06}"
    (folder / manifest).write_bytes(header + edit)
    (folder / "CURRENT").write_bytes(f"{manifest}\n".encode())
    for path in folder.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _write_block(table: BinaryIO, entries: Sequence[tuple[bytes, bytes]]) -> bytes:
    """Returns the block's handle. No key is shortened, so every entry is a restart point."""
    content, restarts = bytearray(), []
    for key, value in entries:
        restarts.append(len(content))
        content += _varints(0, len(key), len(value)) + key + value
    restarts = restarts or [0]
    content += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle, block = _varints(table.tell(), len(content)), bytes(content) + _UNCOMPRESSED
    table.write(block + _checksum(block))
    return handle


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _sized(content: bytes) -> bytes:
    return _varints(len(content)) + content


def _varints(*numbers: int) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number >= 0x80:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)
