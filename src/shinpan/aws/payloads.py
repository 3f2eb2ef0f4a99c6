"""Values as ASCII text that fits a message or an item. A large one goes to S3, and is pointed to."""

import base64
import zlib
from typing import Any

import msgspec

from shinpan.aws.stack import Stack

# Ten fit in one SQS batch of 1 MiB, and one in a DynamoDB item. In Base64 a character is a byte, and none is
# of those that SQS refuses.
MAX_INLINE_BYTES = 100_000
_IN_S3 = "s3:"


def compressed(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value))


def decompressed(content: bytes, kind: Any) -> Any:
    return msgspec.msgpack.decode(zlib.decompress(content), type=kind)


def pack(stack: Stack, value: object, key_if_large: str) -> str:
    content = compressed(value)
    if len(text := base64.b64encode(content).decode()) <= MAX_INLINE_BYTES:
        return text
    stack.put(key_if_large, content)
    return _IN_S3 + key_if_large


def unpack(stack: Stack, text: str, kind: Any) -> Any:
    in_s3 = text.startswith(_IN_S3)
    return decompressed(stack.get(text.removeprefix(_IN_S3)) if in_s3 else base64.b64decode(text), kind)
