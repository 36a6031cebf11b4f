"""Cutting a CSV file into blocks of whole rows, so that threads and machines can parse them separately."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from heartline.common.errors import InputError
from heartline.processing.readers.files import File
from heartline.processing.readers.header import LONGEST_ROW, FileLayout

BLOCK_BYTES = 16 << 20
_LINE_END = rb"(?:\r\n|\n|\r(?=[^\n]))"


def _next_row(ahead: bytes, layout: FileLayout, name: str) -> int | None:
    """The offset at which a row surely starts in `ahead`, which may begin inside a quoted cell. None if unsure."""
    if len(ahead) < LONGEST_ROW:  # the file ends here
        return len(ahead)
    line = re.search(_LINE_END, ahead)
    if not line:
        raise InputError(f"{name} has a line of over {LONGEST_ROW >> 20} MiB, so it is no table. Export it again.")
    # If no closing quote follows the line's end, that end is outside any quoted cell. A doubled quote closes nothing.
    if (
        not layout.has_quoting
        or ahead.find(b'"', line.end()) < 0
        or b'"' not in ahead[line.end() :].replace(b'""', b"")
    ):
        return line.end()
    # A quote right after text either closes a cell or is itself text. Either way, what follows it is not quoted.
    separator = re.escape(layout.separator).encode()
    closing = re.search(rb'[^%s"\r\n ]"(?:"")*+(?!")' % separator, ahead)
    rest = rb'[^%(s)s\r\n]*+(?:%(s)s(?: ?"(?:[^"]++|"")*+"|(?! ?"))[^%(s)s\r\n]*+)*+' % {b"s": separator}
    row = closing and re.compile(rest + _LINE_END).match(ahead, closing.end())
    return row.end() if row else None


def ranges(file: File, layout: FileLayout, start: int, end: int, size: int) -> list[tuple[int, int]]:
    """Cut part of a plain file into ranges of about `size` bytes."""
    cuts = set()
    for offset in range(start + size, end, size):
        cut = _next_row(file.read(offset, offset + LONGEST_ROW), layout, file.name)
        if cut is not None and offset + cut < end:
            cuts.add(offset + cut)
    return list(pairwise([start, *sorted(cuts), end]))


def streamed(stream: Any, layout: FileLayout, name: str) -> Iterator[bytes]:
    """Cut the rest of a stream that cannot seek, such as an archive's."""
    waiting: list[bytes] = []
    while middle := stream.read(BLOCK_BYTES):
        ahead = stream.read(LONGEST_ROW)
        cut = _next_row(ahead, layout, name)
        if cut is None:
            waiting += [middle, ahead]
        else:
            yield b"".join((*waiting, middle, ahead[:cut]))
            waiting = [ahead[cut:]]
    if any(waiting):
        yield b"".join(waiting)
