"""Loading and calling the user's function files, which are the only code that a mapping runs besides our own."""

import math
import sys
import traceback
from collections.abc import Callable
from datetime import date
from pathlib import Path
from types import ModuleType
from typing import Any

from heartline.cohort.files import read_text
from heartline.cohort.mapping import mappings
from heartline.cohort.mapping.context import BLANK
from heartline.cohort.mapping.curator_rules import SIGNATURES
from heartline.cohort.mapping.template import Rule
from heartline.cohort.problems import did_you_mean
from heartline.cohort.values import MappingError
from heartline.common.errors import InputError

Function = Callable[[mappings.Argument], Any]
_loaded: list[str] = []  # the modules that the last mapping put in sys.modules


class Functions:
    def __init__(self, files: dict[str, Path]) -> None:
        while _loaded:
            sys.modules.pop(_loaded.pop(), None)
        package = ModuleType("clinical_etl")
        vars(package).update(mappings=mappings, __path__=[])
        sys.modules.update({"mappings": mappings, "clinical_etl": package, "clinical_etl.mappings": mappings})
        self._files = {str(file) for file in files.values()}
        self._modules = {prefix: vars(self._run(prefix, file)) for prefix, file in files.items()}

    def find(self, rule: Rule) -> Function:
        prefix, _, name = str(rule.function).rpartition(".")
        prefix = prefix.removesuffix(".py")
        if prefix not in ("", "mappings", *self._modules):
            raise InputError(f"{rule.place}: {prefix} is not among the manifest's 'functions'.")
        names: dict[str, Any] = self._modules.get(prefix, mappings.BUILT_IN)
        if not callable(names.get(name)) or name.startswith("__"):
            known = [key for key in names if callable(names[key])] + (
                [] if prefix in self._modules else list(SIGNATURES)
            )
            hint = did_you_mean(name, known)
            raise InputError(f"{rule.place}: there is no function {rule.function}.{hint}")
        return names[name]

    def failure(self, error: BaseException) -> str:
        """Python's own messages quote the cell, so only the error's kind and its line are given."""
        if isinstance(error, MappingError):
            return str(error)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in self._files]
        place = f" at {Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
        return f"its function raised {type(error).__name__}{place}"

    def _run(self, prefix: str, file: Path) -> ModuleType:
        source = read_text(file)
        # Under its own name a later function file can import it, unless that would hide a library in use.
        taken = prefix in sys.stdlib_module_names or getattr(sys.modules.get(prefix), "__spec__", None)
        name = f"cohort_functions.{prefix}" if taken else prefix
        module = sys.modules[name] = ModuleType(name)
        _loaded.append(name)
        module.__file__ = str(file)
        try:
            exec(compile(source, file, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
            line = f", line {lines[-1]}" if lines else ""
            raise InputError(f"{file}{line} could not be run: {type(error).__name__}: {error}") from None
        return module


def as_json(value: Any) -> Any:
    """A function's result as plain JSON values."""
    if (
        value is None or isinstance(value, int) or (type(value) is str and value.isascii())
    ):  # the common case, first for speed
        return value
    if value is BLANK:
        return None
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items() if item is not BLANK}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, str) and not value.isascii():
        value.encode()  # Raises for a lone surrogate, which would otherwise fail only when the files are written.
    if isinstance(value, str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, date):
        return value.isoformat()
    kind = value if isinstance(value, float) else f"a {type(value).__name__}"
    raise MappingError(f"its function returned {kind}, which JSON cannot hold")
