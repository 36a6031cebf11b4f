"""Reading and writing the text files of a cohort."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from heartline.common.errors import InputError
from heartline.common.text import inert

_DEEPEST = 100


def read_text(file: Path, encoding: str = "utf-8-sig", advice: str = "Save it as UTF-8.") -> str:
    try:
        return file.read_text(encoding)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{file} is not {encoding.removesuffix('-sig').upper()} text. {advice}") from None


def read_yaml(file: Path, *, typed: bool = True) -> Any:
    """Without `typed`, every value is text, so that a column called `No` or `007` keeps its name."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader) if typed else yaml.BaseLoader
    text = read_text(file)
    try:
        # Check the depth first, since the loader in C overflows its stack on deep nesting.
        depth = 0
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > _DEEPEST:
                raise _too_deep(file)
        return yaml.load(text, loader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{file}{line} is not valid YAML: {getattr(error, 'problem', 'unreadable text')}.") from None


def read_json(file: Path) -> Any:
    try:
        value = json.loads(read_text(file))
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # Raises for NaN or a lone surrogate.
        level = [value]
        for _ in range(_DEEPEST):
            level = [part for each in level if isinstance(each, dict | list) for part in _parts(each)]
        if level:
            raise _too_deep(file)
    except RecursionError:
        raise _too_deep(file) from None
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno} is not valid JSON: {error.msg}.") from None
    except UnicodeError:
        raise InputError(f"{file} has a \\u escape that is half of a character. Export it again.") from None
    except ValueError:
        raise InputError(f"{file} holds NaN or an endless number. Use null for a missing value.") from None
    return value


def _parts(value: dict[str, Any] | list[Any]) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value


def _too_deep(file: Path) -> InputError:
    return InputError(f"{file} is nested more than {_DEEPEST} levels deep. Check that it is the right file.")


def write_json(file: Path, value: Any, lists: dict[int, list[str]]) -> None:
    """Give each item of a list a line of its own: easy to search and compare, and far faster than indenting.

    `lists` keeps each list's lines by its identity, for the next file that holds the same list.
    """
    # One encoder serves every item. A packet is built afresh as a tree, so it cannot hold itself.
    encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode

    def text(value: Any, indent: str) -> str:
        inner = indent + "  "
        if value and isinstance(value, list):
            if id(value) not in lists:
                lists[id(value)] = list(map(encode, value))
            return f"[\n{inner}" + f",\n{inner}".join(lists[id(value)]) + f"\n{indent}]"
        if value and isinstance(value, dict):
            lines = (f"{inner}{json.dumps(key)}: {text(item, inner)}" for key, item in value.items())
            return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
        return encode(value)

    file.write_text(text(value, "") + "\n", "utf-8")


def write_table(file: Path, rows: Iterable[list[str]]) -> None:
    """Write CSV, with an apostrophe before text that a spreadsheet would run, or TSV for ARGO's portal.

    The portal would keep such an apostrophe as part of the value, so TSV has each text as it is.
    """
    is_for_portal = file.suffix == ".tsv"
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, delimiter="\t" if is_for_portal else ",", lineterminator="\n")
        writer.writerows(rows if is_for_portal else (map(inert, row) for row in rows))
