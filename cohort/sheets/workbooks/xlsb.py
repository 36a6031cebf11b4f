"""Excel's binary .xlsb ([MS-XLSB]): the parts of an .xlsx, as numbered records."""

import posixpath
from collections.abc import Iterator
from struct import iter_unpack, unpack, unpack_from
from xml.etree import ElementTree
from zipfile import ZipFile

from heartline.cohort.sheets.workbooks.contents import Contents
from heartline.cohort.sheets.workbooks.display import BUILT_IN, EPOCH, EPOCH_1904, CellStyle

RichText = tuple[str, list[tuple[int, bool]]]  # and where its font changes, with whether that one strikes out
# Where there are two, the second is a formula's saved result.
_ROW, _SHORT_NUMBER, _SHARED_TEXT, _RICH_TEXT = 0, 2, 7, 62
_ERROR, _TRUTH, _NUMBER, _TEXT = (3, 11), (4, 10), (5, 9), (6, 8)
_STRING, _FORMAT, _STYLE, _PROPERTIES, _TAB, _MERGED, _CELL_STYLES = 19, 44, 47, 153, 156, 176, 617
_FONT, _COLUMNS = 43, 60
_STRIKES, _ROW_HIDDEN = 0x08, 0x10  # bits of a font and of a row
_ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!"}


def read(archive: ZipFile) -> Iterator[Contents]:
    def records(path: str) -> Iterator[tuple[int, bytes]]:
        return _records(archive.read(path) if path in archive.namelist() else b"")

    book = list(records("xl/workbook.bin"))
    epoch = EPOCH_1904 if any(kind == _PROPERTIES and data[0] & 1 for kind, data in book) else EPOCH
    codes, styles, fonts = dict(BUILT_IN), [], list[bool]()
    for kind, data in records("xl/styles.bin"):
        if kind == _FORMAT:
            codes[unpack_from("<H", data)[0]] = _text(data, 2)
        elif kind == _FONT:
            fonts.append(bool(data[2] & _STRIKES))
        elif kind == _STYLE:
            code, font = unpack_from("<HH", data, 2)
            styles.append(CellStyle(codes.get(code, ""), epoch, any(fonts[font : font + 1])))
        elif kind == _CELL_STYLES:  # Those before it were named styles, which cells do not refer to.
            styles.clear()
    strings = [_rich_text(data, fonts) for kind, data in records("xl/sharedStrings.bin") if kind == _STRING]
    paths = {
        link.attrib["Id"]: posixpath.normpath(posixpath.join("/xl", link.attrib["Target"]))[1:]
        for link in ElementTree.fromstring(archive.read("xl/_rels/workbook.bin.rels"))
        if link.attrib["Type"].endswith("/worksheet")  # Charts and macros can be tabs too.
    }
    for kind, data in book:
        if kind == _TAB and (link := _text(data, 8)) in paths:
            contents = Contents(_text(data, 12 + 2 * len(link)), hidden=data[0] != 0)
            _fill(contents, archive.read(paths[link]), strings, styles or [CellStyle("", epoch)], fonts)
            yield contents


def _fill(contents: Contents, part: bytes, strings: list[RichText], styles: list[CellStyle], fonts: list[bool]) -> None:
    row = 0
    for kind, data in _records(part):
        if kind == _ROW:
            (row,) = unpack_from("<I", data)
            if data[11] & _ROW_HIDDEN:
                contents.hidden_rows.add(row)
        elif kind == _COLUMNS and data[16] & 1:
            first, last = unpack_from("<II", data)
            contents.hidden_columns.append(range(first, last + 1))
        elif kind == _MERGED:
            top, bottom, left, right = unpack_from("<4I", data)
            contents.merged.append((top, left, bottom, right))
        elif _SHORT_NUMBER <= kind <= _ERROR[1] or kind == _RICH_TEXT:
            column, number = unpack_from("<II", data)
            style = styles[number & 0xFFFFFF]
            if kind == _SHORT_NUMBER or kind in _NUMBER:
                text = style.number(unpack_from("<d", data, 8)[0] if kind in _NUMBER else _short_number(data[8:12]))
            elif kind == _SHARED_TEXT:
                text = style.text(*strings[unpack_from("<I", data, 8)[0]])
            elif kind == _RICH_TEXT:
                text = style.text(*_rich_text(data[8:], fonts))
            elif kind in _TEXT:
                text = style.text(_text(data, 8))
            else:
                text = style.text(_ERRORS.get(data[8], "#N/A") if kind in _ERROR else str(bool(data[8])))
            contents.cells.append((row, column, text))


def _rich_text(data: bytes, fonts: list[bool]) -> RichText:
    if not data[0] & 1:
        return _text(data, 1), []
    at = 5 + 2 * unpack_from("<I", data, 1)[0]
    runs = data[at + 4 : at + 4 + 4 * unpack_from("<I", data, at)[0]]
    return _text(data, 1), [(start, any(fonts[font : font + 1])) for start, font in iter_unpack("<HH", runs)]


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
