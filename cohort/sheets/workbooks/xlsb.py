"""Excel's binary .xlsb ([MS-XLSB]): the parts of an .xlsx, as numbered records."""

from collections.abc import Callable, Iterator
from struct import unpack, unpack_from
from zipfile import ZipFile

from heartline.cohort.sheets.cells import trimmed
from heartline.cohort.sheets.workbooks.contents import Area, Cell, Contents, worksheet_paths
from heartline.cohort.sheets.workbooks.display import BUILT_IN, EPOCH, EPOCH_1904, displayer

# Where there are two, the second is a formula's saved result.
_ROW, _SHORT_NUMBER, _SHARED_TEXT, _RICH_TEXT = 0, 2, 7, 62
_ERROR, _TRUTH, _NUMBER, _TEXT = (3, 11), (4, 10), (5, 9), (6, 8)
_STRING, _FORMAT, _STYLE, _PROPERTIES, _TAB, _MERGED, _CELL_STYLES = 19, 44, 47, 153, 156, 176, 617
_ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!"}


def read(archive: ZipFile) -> Iterator[Contents]:
    def records(path: str) -> Iterator[tuple[int, bytes]]:
        return _records(archive.read(path) if path in archive.namelist() else b"")

    book = list(records("xl/workbook.bin"))
    epoch = EPOCH_1904 if any(kind == _PROPERTIES and data[0] & 1 for kind, data in book) else EPOCH
    strings = [trimmed(_text(data, 1)) for kind, data in records("xl/sharedStrings.bin") if kind == _STRING]
    codes, styles = dict(BUILT_IN), []
    for kind, data in records("xl/styles.bin"):
        if kind == _FORMAT:
            codes[unpack_from("<H", data)[0]] = _text(data, 2)
        elif kind == _STYLE:
            styles.append(displayer(codes.get(unpack_from("<H", data, 2)[0], ""), epoch))
        elif kind == _CELL_STYLES:  # Those before it were named styles, which cells do not refer to.
            styles.clear()
    paths = worksheet_paths(archive, "xl/_rels/workbook.bin.rels")
    for kind, data in book:
        if kind == _TAB and (link := _text(data, 8)) in paths:
            merged: list[Area] = []
            cells = _cells(archive.read(paths[link]), strings, styles or [displayer("", epoch)], merged)
            yield Contents(_text(data, 12 + 2 * len(link)), cells, merged)


def _cells(part: bytes, strings: list[str], styles: list[Callable[[float], str]], merged: list[Area]) -> Iterator[Cell]:
    row = 0
    for kind, data in _records(part):
        if kind == _ROW:
            (row,) = unpack_from("<I", data)
        elif kind == _MERGED:
            top, bottom, left, right = unpack_from("<4I", data)
            merged.append((top, left, bottom, right))
        elif _SHORT_NUMBER <= kind <= _ERROR[1] or kind == _RICH_TEXT:
            column, style = unpack_from("<II", data)
            if kind == _SHORT_NUMBER or kind in _NUMBER:
                number = unpack_from("<d", data, 8)[0] if kind in _NUMBER else _short_number(data[8:12])
                text = styles[style & 0xFFFFFF](number)
            elif kind == _SHARED_TEXT:
                text = strings[unpack_from("<I", data, 8)[0]]
            elif kind in _ERROR:
                text = _ERRORS.get(data[8], "#N/A")
            elif kind in _TRUTH:
                text = str(bool(data[8]))
            else:
                text = trimmed(_text(data, 8 if kind in _TEXT else 9))
            yield row, column, text


def _records(part: bytes) -> Iterator[tuple[int, bytes]]:
    """A record starts with its kind and its length, each in bytes of seven bits whose eighth says that more follow."""
    at = 0
    while at < len(part):
        head = []
        for _ in range(2):
            number = 0
            for shift in (0, 7, 14, 21):
                number |= (part[at] & 0x7F) << shift
                at += 1
                if part[at - 1] < 0x80:
                    break
            head.append(number)
        kind, length = head
        if at + length > len(part):
            raise EOFError
        yield kind, part[at : at + length]
        at += length


def _text(data: bytes, at: int) -> str:
    (length,) = unpack_from("<I", data, at)
    return "" if length == 0xFFFFFFFF else data[at + 4 : at + 4 + 2 * length].decode("utf-16-le")


def _short_number(data: bytes) -> float:
    """Thirty bits of an integer or of a float. The lowest two say which, and whether it counts hundredths."""
    (bits,) = unpack("<i", data)
    number = float(bits >> 2) if bits & 2 else unpack("<d", bytes(4) + bytes([data[0] & 0xFC]) + data[1:])[0]
    return number / 100 if bits & 1 else number
