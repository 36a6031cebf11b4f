"""Refusing options that do not go together, with one message for both the command line and Python.

A message is written with the command's flags, such as `--no-wait`. Python's callers get it with `wait=False`.
"""

import re
from collections.abc import Mapping

from heartline.common.errors import InputError

_SWITCHES = {"--anyway": "anyway=True", "--aws": "aws=True", "--no-wait": "wait=False", "--scoring": "scoring=True"}


class OptionError(InputError):
    """A misuse of options. Its text names Python's arguments, and `for_command` names the command's flags."""

    def __init__(self, for_command: str) -> None:
        super().__init__(re.sub(r"(?<![\w-])--[a-z-]+", lambda flag: _as_argument(flag[0]), for_command))
        self.for_command = for_command


def _as_argument(flag: str) -> str:
    return _SWITCHES.get(flag) or f"`{flag.removeprefix('--').replace('-', '_')}`"


def check_options(misuses: Mapping[str, object]) -> None:
    """Raise the first message whose condition holds."""
    for message, is_misused in misuses.items():
        if is_misused:
            raise OptionError(message)
