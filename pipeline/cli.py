"""The `heartline` command: gathers the commands and turns failures into one message and an exit status."""

import gc
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from heartline.common.errors import HeartlineError
from heartline.common.scratch import sweep, unwind_on_signals
from heartline.pipeline.api.options import OptionError
from heartline.pipeline.commands import codes, cohort, features, history, modelling, registry, run, score
from heartline.pipeline.storage.addresses import without_passwords


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "format_message"):  # wrong usage, which Typer prints itself
                error.message = without_passwords(error.message, sys.argv)  # type: ignore[attr-defined]
            raise


app = typer.Typer(
    cls=_Commands,
    help="Turn patient records into a risk model. Not a medical device.\n\nExample: heartline run",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (run, features, codes, modelling, score, history, registry, cohort):
    app.add_typer(commands.app)


def main() -> None:
    gc.set_threshold(50_000)  # collecting garbage while the libraries load finds none, and slows that by a tenth
    unwind_on_signals()
    try:
        sweep()
        app(prog_name="heartline")
    except HeartlineError as error:
        message = error.for_command if isinstance(error, OptionError) else error
        print(without_passwords(f"Error: {message}", sys.argv), file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        message = f"Error: {error.filename or 'A file operation failed'}: {error.strerror or error}."
        print(without_passwords(message, sys.argv), file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # the process ends here, so a last collection would be wasted
