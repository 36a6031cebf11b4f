"""The `script` rules of a user's ARGO dictionary, run as its portal runs them: on each row, with typed values.

QuickJS on its own can reach no file, network or program, and we give it nothing but text.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import quickjs

from heartline.cohort.files import read_text
from heartline.cohort.targets.argo_fields import Field, Tables
from heartline.common.errors import InputError

SECONDS = 2  # of CPU, for all the rules of one row
MEMORY = 256 * 2**20
FOLDER = "references/validationFunctions"
FAILED = "could not be checked, as the dictionary's script for it failed"


class Scripts:
    def __init__(self, dictionary: Path, tables: Tables) -> None:
        self.files = sorted((dictionary / FOLDER).rglob("*.js"))
        self.absent: set[str] = set()  # that fields name, but the folder lacks
        self._dictionary, self._tables, self._checked = dictionary, tables, set[str]()
        self._engine = quickjs.Context()
        self._engine.set_memory_limit(MEMORY)
        self._engine.set_time_limit(SECONDS)
        self._engine.eval(Path(__file__).with_suffix(".js").read_text("utf-8"))
        sources = {file.relative_to(dictionary / FOLDER).as_posix()[:-3]: read_text(file) for file in self.files}
        self._call("its scripts", "setSources", json.dumps(sources))
        for table, fields in tables.items():
            for name, script in [(name, script) for name, field in fields.items() for script in field.scripts]:
                path = script.removeprefix("#/script/")
                if path != script and path not in sources:
                    self.absent.add(path)
                else:
                    self._call(f"the script for {table}.{name}", "addRule", table, name, path, path != script)
                    self._checked.add(table)

    def check(self, table: str, cells: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Each field that a script objects to, with the objection."""
        if table in self._checked:
            fields = self._tables[table]
            row = {name: _typed(field, cells[name]) if name in cells else None for name, field in fields.items()}
            for name, message in json.loads(self._call(f"a script for {table}", "check", table, json.dumps(row))):
                yield name, FAILED if message is None else f"breaks ARGO's rule: {_unquoted(message, cells, fields)}"

    def _call(self, what: str, function: str, *arguments: Any) -> Any:
        try:
            return self._engine.get(function)(*arguments)
        except quickjs.JSException as error:
            reason = str(error).partition("\n")[0]
            if "interrupted" in reason:
                reason = f"it ran for more than {SECONDS} seconds"
            elif function == "check":  # Its own words could quote a cell.
                reason = "it ran out of memory"
            raise InputError(
                f"{self._dictionary}: {what} cannot be run: {reason}. Fetch the dictionary again."
            ) from None


def _typed(field: Field, text: str) -> Any:
    def one(item: str) -> Any:
        if field.kind == "boolean":
            return item.lower() in ("true", "yes")
        return float(item) if field.kind != "string" and re.fullmatch(r"-?\d{1,99}(\.\d+)?(e-\d+)?", item) else item

    return [one(item) for item in text.split("|")] if field.many else one(text)


def _unquoted(message: str, cells: dict[str, str], fields: dict[str, Field]) -> str:
    """ARGO's messages repeat the row's cells. Ours keep only the words of a code list, which are the rule's own."""
    codes = {code for field in fields.values() for code in field.codes}
    free = {item for text in cells.values() for item in text.split("|") if item and item.lower() not in codes}
    if free:
        longest_first = "|".join(map(re.escape, sorted(free, key=len, reverse=True)))
        message = re.sub(rf"(?<!\w)(?i:{longest_first})(?!\w)", "...", message)
    message = " ".join(message.split()).rstrip(".") or "no reason is given"
    return message if len(message) < 400 else f"{message[:400]} ..."
