"""Running a user's SQL or Python step on one table.

Messages name only the kind of error, since its text could quote a patient's record.
"""

import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

import duckdb
import pyarrow as pa

from heartline.common.errors import InputError
from heartline.processing.engine.sandbox import seal
from heartline.processing.engine.shard import hide_progress
from heartline.processing.study.sections import Step


def run_sql(step: Step, rows: pa.Table) -> pa.Table:
    return run_query(step.sql or "", step.on, rows, f"the step '{step.name}'")


def run_query(sql: str, name: str, rows: pa.Table, title: str) -> pa.Table:
    """Run a user's SELECT on `rows`, which it knows by `name`, in a database of its own. Messages call it `title`."""
    subject = title[0].upper() + title[1:]
    with duckdb.connect(config={"temp_directory": "", "threads": 1, "memory_limit": "1GiB"}) as connection:
        connection.register(name, rows)
        hide_progress(connection)
        seal(connection)
        try:
            statements = connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise InputError(f"The SQL of {title} must be one SELECT from {name}.")
            return connection.sql(sql).to_arrow_table()
        except duckdb.PermissionException:
            raise InputError(f"{subject} may read only {name}, and no file or network.") from None
        except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
            raise InputError(f"The SQL of {title} is wrong: {str(error).splitlines()[0]}") from None
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            raise InputError(f"{subject} failed on the data with {type(error).__name__}.") from None


def run_pandas(step: Step, rows: pa.Table) -> pa.Table:
    import pandas as pd

    result = call(step, rows.to_pandas(date_as_object=False))
    if not isinstance(result, pd.DataFrame):
        raise InputError(f"The step '{step.name}' must return a pandas DataFrame, not {type(result).__name__}.")
    try:
        return pa.Table.from_pandas(result, preserve_index=False).replace_schema_metadata()
    except (ValueError, pa.ArrowException):
        raise InputError(f"The step '{step.name}' must give columns of one type each, with distinct names.") from None


def call(step: Step, table: Any) -> Any:
    """Call the step's Python function, and turn any exception into a message with its line."""
    try:
        return _function(step)(table)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == step.file]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
        what = f"{type(error).__name__} ({error.name})" if isinstance(error, ImportError) else type(error).__name__
        raise InputError(f"The step '{step.name}' raised {what} in {step.file}, line {line or 'unknown'}.") from None


def _function(step: Step) -> Callable[[Any], Any]:
    if step.source is None:
        raise InputError(f"The code of the step '{step.name}' is not loaded. Pass its study with --study.")
    # The module is registered only while it loads (dataclasses need that), so that Spark sends its functions by value.
    module = sys.modules["heartline_step"] = ModuleType("heartline_step")
    try:
        exec(compile(step.source, step.file, "exec"), module.__dict__)
    finally:
        del sys.modules["heartline_step"]
    function = getattr(module, step.function, None)
    if not callable(function):
        raise InputError(f"{step.file} has no function {step.function}, which the step '{step.name}' names.")
    return function
