"""A number under its format, such as `000`, `0.00`, `0%` or `mmm-yy`, as text.

A format shows what was typed: zeros, a percent sign, a month with no day. Digits that it hides are kept all the same.
"""

import math
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from heartline.cohort.sheets.cells import LONG_NUMBER, Spoilt
from heartline.cohort.values import Figure

EPOCH = datetime(1899, 12, 30)  # right from March 1900 on
EPOCH_1904 = datetime(1904, 1, 1)
# The formats that Excel knows by number (ECMA-376, 18.8.30). Those from 27 to 36 and 50 to 58 are East Asian dates.
BUILT_IN = {2: "0.00", 4: "#,##0.00", 9: "0%", 10: "0.00%", 11: "0.00E+00", 12: "# ?/?", 13: "# ??/??", 16: "d-mmm"}
BUILT_IN |= {17: "mmm-yy", 18: "h:mm", 19: "h:mm:ss", 20: "h:mm", 21: "h:mm:ss", 32: "h:mm", 33: "h:mm:ss"}
BUILT_IN |= {39: "#,##0.00", 40: "#,##0.00", 45: "mm:ss", 46: "[h]:mm:ss", 47: "mm:ss.0", 48: "##0.0E+0"}
BUILT_IN |= dict.fromkeys([14, 15, 22, *range(27, 32), 34, 35, 36, *range(50, 59)], "yyyy-mm-dd")

_TOKEN = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].|general|am/pm|e[+-]|.', re.IGNORECASE | re.DOTALL)
_NO_DATE = "is a number in a date cell, and no date: format the cell as text, and type it again"


class DateCell(str):
    """An ISO date, with the number of days that the cell holds and the letters of the parts that it shows."""

    days: float
    shown: str


@lru_cache(maxsize=1024)
def displayer(code: str, epoch: datetime) -> Callable[[float], str]:
    tokens = _TOKEN.findall(code)
    tokens = tokens[: tokens.index(";")] if ";" in tokens else tokens
    letters = "".join(token.lower().strip("[]") for token in tokens if re.fullmatch(r"(?i).|\[[hms]+]", token))
    if re.search("[dy]", letters) or ("m" in letters and not re.search("[hs]", letters)):
        shown = "".join(part for part in "ymd" if part in letters)
        return lambda number: _date(number, shown, epoch)
    if re.search("[hs]", letters):
        return lambda number: _time(number, letters, epoch)
    if re.search(r"[?#0]/[?#\d]", letters):
        return _fraction
    if {"e+", "e-"} & {token.lower() for token in tokens}:
        return lambda number: _number(number) if abs(number) >= 1e15 else f"{Decimal(f'{number:.15g}').normalize():E}"
    digits = [place for place, token in enumerate(tokens) if token in "0#?"]
    if not digits:
        return _number
    # A letter in front, as in "P"000, is part of an id. A currency, or a unit behind, is no part of a number.
    prefix = "".join(map(_literal, tokens[: digits[0]]))
    prefix = prefix if re.fullmatch(r"[^\W_]+[-_/]?", prefix) else ""
    body = tokens[digits[0] : digits[-1] + 1]
    whole, decimals = (body[: body.index(".")], body[body.index(".") :]) if "." in body else (body, [])
    if "#" in whole:  # Anything between its digits only groups thousands.
        whole = [token for token in whole if token == "0"]
    return lambda number: _number(number, prefix, whole, decimals.count("0"), "%" in tokens)


def _literal(token: str) -> str:
    return "" if token[0] in "[*,." or (token[0] == "_" and token[1:]) else token.strip('"').removeprefix("\\")


def _number(
    number: float, prefix: str = "", whole: list[str] | None = None, decimals: int = 0, percent: bool = False
) -> str:
    if not abs(number) < 1e15:
        return Spoilt(repr(number), LONG_NUMBER)
    if number.is_integer() and not (prefix or whole or decimals or percent):
        return str(int(number))
    # A spreadsheet keeps 15 digits. Any that follow come from the binary form.
    text = f"{abs(number) * (100 if percent else 1):.15g}"
    digits, _, fraction = (format(Decimal(text), "f") if "e" in text else text).partition(".")
    if whole and len(whole) > 1:
        rest, digits = list(digits), ""
        for token in reversed(whole):
            digits = ((rest.pop() if rest else token.strip("?")) if token in "0?" else _literal(token)) + digits
        digits = "".join(rest) + digits
    fraction = fraction.ljust(decimals, "0")
    text = "-" * (number < 0) + prefix + digits + (f".{fraction}" if fraction else "") + "%" * percent
    return Figure(text, ".") if len(fraction) == 3 else text


def _fraction(number: float) -> str:
    fault = "is a fraction, which a spreadsheet reduces: format the column as text, and type it again"
    return _number(number) if number.is_integer() else Spoilt(_number(number), fault)


def _date(days: float, shown: str, epoch: datetime) -> str:
    try:
        moment = epoch + timedelta(seconds=round(days * 86400))
    except (OverflowError, ValueError):
        return Spoilt(repr(days), _NO_DATE)
    cell = DateCell(str(moment).removesuffix(" 00:00:00"))
    cell.days, cell.shown = days, shown
    return cell


def _time(days: float, letters: str, epoch: datetime) -> str:
    """As shown, since 1:20 may have been a titre."""
    if not math.isfinite(days) or not 0 <= days < 1000:
        return _date(days, "ymd", epoch)
    minutes, seconds = divmod(round(days * 86400), 60)
    if "h" not in letters:
        return f"{minutes:02}:{seconds:02}"
    hours = str(minutes // 60).zfill(letters.count("h"))
    return f"{hours}:{minutes % 60:02}" + (f":{seconds:02}" if seconds or "s" in letters else "")
