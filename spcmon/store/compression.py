"""Zstandard, which pyarrow brings along. It is several times as quick as zlib."""

import struct

import pyarrow as pa

_ZSTD = pa.Codec("zstd", compression_level=1)
_SIZE = struct.Struct("<I")


def compress(data: bytes) -> bytes:
    body: bytes = _ZSTD.compress(data, asbytes=True)
    return _SIZE.pack(len(data)) + body


def decompress(packed: bytes) -> bytes:
    data: bytes = _ZSTD.decompress(packed[_SIZE.size :], *_SIZE.unpack_from(packed), asbytes=True)
    return data
