"""A reply's body without its content coding, so that text can be looked for in it."""

import zlib
from compression import zstd

import brotli

from scalelab.errors import CannotMeasure


def decoded(body: bytes, content_encoding: str) -> bytes:
    """Empty if the body is not what its header says."""
    try:
        for coding in reversed(content_encoding.lower().replace(",", " ").split()):
            match coding:
                case "gzip" | "x-gzip" | "deflate":
                    # This size of window accepts the header of either.
                    body = zlib.decompress(body, wbits=32 + zlib.MAX_WBITS)
                case "br":
                    body = brotli.decompress(body)
                case "zstd":
                    body = zstd.decompress(body)
                case "identity":
                    pass
                case _:
                    raise CannotMeasure("expect_text cannot be looked for in this Content-Encoding", repr(coding))
    except zlib.error, brotli.error, zstd.ZstdError:
        return b""
    return body
