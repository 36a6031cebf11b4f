"""One tab, `A`, written in each workbook format.

A cell is text, a number, (number, format), UNCALCULATED, or one of the kinds of text below.
"""

import re
import struct
from datetime import date, timedelta
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

import xlsxwriter
import xlwt

UNCALCULATED = object()
ERROR_CODES = {"#N/A": 0x2A, "#REF!": 0x17, "#DIV/0!": 0x07}


class Error(str):
    pass


class Struck(str):
    pass


class Corrected(str):
    """Text whose first character is struck out."""


def days(*parts):
    return (date(*parts) - date(1899, 12, 30)).days


def write_workbook(file, cells, merged=(), hidden_rows=()):
    """`cells` go by row and column, from 0. `merged` are (top, left, bottom, right)."""
    cells = {place: cell if isinstance(cell, tuple) else (cell, "General") for place, cell in sorted(cells.items())}
    {".xlsx": _xlsx, ".xls": _xls, ".xlsb": _xlsb, ".ods": _ods}[file.suffix](file, cells, merged, hidden_rows)


def _xlsx(file, cells, merged, hidden_rows):
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        tab = book.add_worksheet("A")
        for area in merged:
            tab.merge_range(*area, "")
        for place, (value, code) in cells.items():
            if value is UNCALCULATED or isinstance(value, Error):
                tab.write_formula(*place, "=1+1", value=0 if value is UNCALCULATED else value)
            elif isinstance(value, Corrected):
                tab.write_rich_string(*place, book.add_format({"font_strikeout": True}), value[0], value[1:])
            else:
                tab.write(*place, value, book.add_format({"num_format": code, "font_strikeout": type(value) is Struck}))
        for row in hidden_rows:
            tab.set_row(row, options={"hidden": True})


def _xls(file, cells, merged, hidden_rows):
    book = xlwt.Workbook()
    tab = book.add_sheet("A", cell_overwrite_ok=True)
    for top, left, bottom, right in merged:
        tab.merge(top, bottom, left, right)
    for (row, column), (value, code) in cells.items():
        if isinstance(value, Error):
            tab.row(row).set_cell_error(column, ERROR_CODES[value])
        elif isinstance(value, Corrected):
            tab.write_rich_text(row, column, [(value[0], xlwt.easyfont("struck_out on")), (value[1:], xlwt.Font())])
        else:
            value = xlwt.Formula("1+1") if value is UNCALCULATED else value
            tab.write(row, column, value, xlwt.easyxf(f"font: struck_out {type(value) is Struck}", num_format_str=code))
    for row in hidden_rows:
        tab.row(row).hidden = True
    book.save(file)


def _record(kind, data=b""):
    def seven_bits(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + seven_bits(number >> 7)

    return seven_bits(kind) + seven_bits(len(data)) + data


def _wide(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def _xlsb(file, cells, merged, hidden_rows):
    codes, strings, body = list(dict.fromkeys(code for _, code in cells.values())), [], b""
    for (row, column), (value, code) in cells.items():
        body += _record(0, struct.pack("<I7xB5x", row, 0x10 if row in hidden_rows else 0))
        start = struct.pack("<II", column, len(codes) if type(value) is Struck else codes.index(code))
        if isinstance(value, Error):
            body += _record(3, start + bytes([ERROR_CODES[value]]))
        elif isinstance(value, str):
            body += _record(7, start + struct.pack("<I", len(strings)))
            strings.append(value)
        elif isinstance(value, bool):
            body += _record(4, start + bytes([value]))
        elif isinstance(value, int) and abs(value) < 2**29:
            body += _record(2, start + struct.pack("<i", value << 2 | 2))
        else:
            body += _record(5, start + struct.pack("<d", value))
    areas = b"".join(_record(176, struct.pack("<4I", top, bottom, left, right)) for top, left, bottom, right in merged)
    areas = _record(177, struct.pack("<I", len(merged))) + areas + _record(178) if merged else b""
    count = struct.pack("<I", len(codes))
    styles = _record(615, count)
    styles += b"".join(_record(44, struct.pack("<H", 164 + n) + _wide(code)) for n, code in enumerate(codes))
    styles += _record(616) + _record(626, struct.pack("<I", 1)) + _record(47, bytes(16)) + _record(627)
    styles += _record(617, count) + b"".join(_record(47, struct.pack("<HH12x", 0, 164 + n)) for n in range(len(codes)))
    styles += _record(47, struct.pack("<HHH10x", 0, 0, 1))
    styles = _record(43, bytes(25)) + _record(43, struct.pack("<HH21x", 0, 0x08)) + styles
    runs = struct.pack("<I4H", 2, 0, 1, 1, 0)
    strings = [b"\1" + _wide(text) + runs if type(text) is Corrected else b"\0" + _wide(text) for text in strings]
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"
    _archive(
        file,
        {
            "xl/workbook.bin": _record(156, bytes(8) + _wide("rId1") + _wide("A"))
            + _record(144)
            + _record(157, bytes(26))
            + _record(132),
            "xl/_rels/workbook.bin.rels": "<Relationships>"
            f'<Relationship Id="rId1" Type="{kind}" Target="worksheets/sheet1.bin"/></Relationships>',
            "xl/styles.bin": styles + _record(618),
            "xl/sharedStrings.bin": _record(159, struct.pack("<II", len(strings), len(strings)))
            + b"".join(_record(19, text) for text in strings),
            "xl/worksheets/sheet1.bin": _record(148, bytes(16))
            + _record(145)
            + body
            + _record(146)
            + areas
            + _record(130),
        },
    )


def _ods_style(name, code):
    if re.search("[dy]", code):
        names = {"d": "day", "m": "month", "y": "year"}
        kind, parts = "date", "".join(f"<number:{names[letter]}/>" for letter in "dmy" if letter in code)
    else:
        whole, _, decimals = code.rstrip("%").partition(".")
        kind = "percentage" if "%" in code else "number"
        parts = (
            f'<number:number number:min-integer-digits="{whole.count("0")}" number:decimal-places="{len(decimals)}"/>'
        )
    own = f'<number:{kind}-style style:name="N{name}">{parts}</number:{kind}-style>'
    return own + f'<style:style style:name="c{name}" style:data-style-name="N{name}"/>'


def _ods(file, cells, merged, hidden_rows):
    codes = list(dict.fromkeys(code for _, code in cells.values()))
    spans = {(top, left): (bottom - top + 1, right - left + 1) for top, left, bottom, right in merged}
    body, row, column = "<table:table-row>", 0, 0
    for (y, x), (value, code) in cells.items():
        if y > row:
            gap = f'<table:table-row table:number-rows-repeated="{y - row - 1}"/>' if y > row + 1 else ""
            shown = "collapse" if y in hidden_rows else "visible"
            body, row, column = f'{body}</table:table-row>{gap}<table:table-row table:visibility="{shown}">', y, 0
        body += f'<table:table-cell table:number-columns-repeated="{x - column}"/>' if x > column else ""
        column, (down, across) = x + 1, spans.get((y, x), (1, 1))
        body += f'<table:table-cell table:number-rows-spanned="{down}" table:number-columns-spanned="{across}" '
        body += f'table:style-name="c{"S" if type(value) is Struck else codes.index(code)}" '
        if value is UNCALCULATED:
            body += 'table:formula="of:=1+1">'
        elif isinstance(value, Corrected):
            body += f'><text:p><text:span text:style-name="cS">{value[0]}</text:span>{value[1:]}</text:p>'
        elif isinstance(value, str):
            body += f'office:value-type="string"><text:p>{escape(value)}</text:p>'
        elif isinstance(value, bool):
            body += f'office:value-type="boolean" office:boolean-value="{str(value).lower()}">'
        elif re.search("[dy]", code):
            body += f'office:value-type="date" office:date-value="{date(1899, 12, 30) + timedelta(value)}">'
        else:
            body += f'office:value-type="float" office:value="{value}">'
        body += "</table:table-cell>"
    spaces = {name: name for name in ("office", "table", "text", "style")} | {"number": "datastyle"}
    spaces = " ".join(f'xmlns:{key}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for key, name in spaces.items())
    styles = "".join(_ods_style(number, code) for number, code in enumerate(codes))
    styles += (
        '<style:style style:name="cS"><style:text-properties style:text-line-through-style="solid"/></style:style>'
    )
    content = (
        f"<office:document-content {spaces}><office:automatic-styles>{styles}</office:automatic-styles><office:body>"
        f'<office:spreadsheet><table:table table:name="A">{body}</table:table-row></table:table></office:spreadsheet>'
        "</office:body></office:document-content>"
    )
    _archive(file, {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "content.xml": content})


def _archive(file, parts):
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
