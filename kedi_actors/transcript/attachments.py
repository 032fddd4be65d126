"""Images and documents, and content that mixes them with text."""

import mimetypes
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeAlias

import attrs

MAX_ATTACHMENT_BYTES = 20 * 1024 * 1024
MAX_CONTENT_BYTES = 32 * 1024 * 1024
MAX_ATTACHMENTS = 20
MEDIA_TYPES = ("application/pdf", "image/gif", "image/jpeg", "image/png", "image/webp")


def _as_bytes(data: bytes | bytearray | memoryview) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ValueError(
            f"An attachment's data must be bytes, not {type(data).__name__}. For a file, use "
            "Attachment.from_path."
        )
    return bytes(data)


def _as_media_type(given: str) -> str:
    media_type = str(given).partition(";")[0].strip().lower().replace("/jpg", "/jpeg")
    if media_type not in MEDIA_TYPES:
        raise ValueError(
            f"Models take attachments of the types {', '.join(MEDIA_TYPES)}, and not {given!r}. "
            "Convert it, or pass its text."
        )
    return media_type


@attrs.frozen(repr=False)
class Attachment:
    """An image or a PDF, of up to 20 MiB. Anything else is a `ValueError`."""

    data: bytes = attrs.field(converter=_as_bytes)
    media_type: str = attrs.field(converter=_as_media_type)

    def __attrs_post_init__(self) -> None:
        if not 0 < len(self.data) <= MAX_ATTACHMENT_BYTES:
            size = "is larger" if self.data else "is empty"
            raise ValueError(
                f"An attachment may be up to 20 MiB, and this {self.media_type} {size}."
            )

    def __repr__(self) -> str:
        return f"<Attachment {self}>"

    def __str__(self) -> str:
        return f"{self.media_type}, {len(self.data):,} bytes"

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file, whose name gives its type."""
        path = Path(path).expanduser()
        # Python 3.11 doesn't know WebP.
        known = "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(path)[0]
        media_type = _as_media_type(known or path.name)
        with path.open("rb") as file:
            return cls(file.read(MAX_ATTACHMENT_BYTES + 1), media_type)


Content: TypeAlias = str | Attachment | Sequence[str | Attachment]


def split(content: object) -> tuple[str, tuple[Attachment, ...]] | None:
    """Its text and its attachments, or None if it's anything else.

    Providers get the attachments after the text. So where text comes between them, or there is no
    text, a numbered mark shows where each one belongs.
    """
    if isinstance(content, str):
        return content, ()
    parts = content if isinstance(content, list | tuple) else [content]
    if not all(isinstance(part, str | Attachment) for part in parts):
        return None
    attachments = tuple(part for part in parts if isinstance(part, Attachment))
    texts = [part for part in parts if isinstance(part, str) and part.strip()]
    if len(texts) != 1 and not all(isinstance(part, str) for part in parts[: len(texts) or 1]):
        numbers = iter(range(1, len(parts) + 1))
        texts = [p if isinstance(p, str) else f"[attachment {next(numbers)}]" for p in parts]
    return "\n\n".join(texts), attachments


def are_too_large(attachments: Sequence[Attachment]) -> bool:
    """For one task, message or result."""
    return len(attachments) > MAX_ATTACHMENTS or size_of(attachments) > MAX_CONTENT_BYTES


def size_of(attachments: Sequence[Attachment]) -> int:
    return sum(len(each.data) for each in attachments)


@attrs.define
class Gathered:
    """The attachments of one result. Its tool has had its effect, so nothing here may fail."""

    attachments: tuple[Attachment, ...] = ()

    def add(self, data: bytes, media_type: str) -> str:
        """Returns what stands in its place in the text: a mark, or why it was left out."""
        try:
            _as_media_type(media_type)
        except ValueError:
            return left_out(media_type, len(data))
        with suppress(ValueError):
            if not are_too_large(more := (*self.attachments, Attachment(data, media_type))):
                self.attachments = more
                return f"[attachment {len(more)}]"
        limits = "a result may have 20 attachments, of 1 byte to 20 MiB each and 32 MiB in all"
        return left_out(media_type, len(data), limits)


def left_out(what: object, size: int, why: str = "a model can't read it") -> str:
    """Stands for binary data, which as text would cost many tokens and tell a model nothing."""
    return f"[{what or 'binary data'}, {size:,} bytes, left out: {why}]"
