"""Loading and saving studies: the user's TOML file, the folder that is sent to jobs, and the copy in a model."""

import hashlib
import json
import tomllib
from collections.abc import Callable, Mapping
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from heartline.common.errors import InputError
from heartline.processing.study.checking import checked_study
from heartline.processing.study.keys import default_study_text
from heartline.processing.study.schema import Study
from heartline.processing.study.sections import EVENTS, Concept, Measurement, Step
from heartline.processing.study.user_function import UserFunction

# The keys that describe one export and not the question, and that a user may therefore change for a trained model.
_ABOUT_THE_FILES = {"columns", "date_order", "data_end", "max_set_aside", "max_reading_age_years"}
# Studies that release 0.1 stored lack these keys. These values give them the rows that they had then.
_FIRST_RELEASE = {"infer_follow_up": False, "index": {"at": "measured_quarters"}, "inputs": {"all_codes": False}}
# Those of release 0.2 lack this key. Their other missing keys have defaults that change no input.
_SECOND_RELEASE = {"rules_version": 1}
# A table already has its rows and inputs, so the keys that make them from records are switched off.
_FOR_A_TABLE = {"min_age": 0, "min_history_days": 0, "measurements": {}, "conditions": {}}
_ONLY_FOR_RECORDS = (*_FOR_A_TABLE, "history_years", "data_end", "columns", "index", "stays", "population", "steps")
STAGED_INDEX = "index.parquet"
Naming = TypeVar("Naming", bound=UserFunction)


@cache
def default_study() -> Study:
    return load_study()


def load_study(file: Path | Mapping[str, Any] | None = None) -> Study:
    """The default study with the changes in a file or a mapping, or the study in a folder from `write_study`."""
    defaults = tomllib.loads(default_study_text())
    if file is None:
        return checked_study(defaults, "The default study")
    if isinstance(file, Path) and (file / "study.json").is_file():
        try:
            study = checked_study(json.loads((file / "study.json").read_bytes()), "study.json")
        except (ValueError, RecursionError):
            raise InputError(f"{file / 'study.json'} is no study that Heartline wrote. Name a TOML file.") from None
        return _with_files(study, lambda step: file / f"{step.sha256}.py", file / STAGED_INDEX)
    origin, folder = (f"The study {file}", file.parent) if isinstance(file, Path) else ("The study", Path())
    study = checked_study(_merged(defaults, _changes(file), origin), origin)
    return _with_files(study, lambda step: folder / step.file, folder / (study.index.file or ""))


def _changes(file: Path | Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(file, Path | Mapping):
        raise InputError(f"A study is a path or a dict of its keys, not {type(file).__name__}.")
    try:
        return _plain(file) if isinstance(file, Mapping) else tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the study {file}: {error.strerror}. 'heartline study' prints one.") from None
    except UnicodeDecodeError:
        raise InputError(f"The study {file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The study {file} is not valid TOML: {error}.") from None
    except RecursionError:
        raise InputError("The study is nested too deeply to be one. 'heartline study' prints one.") from None


def _plain(value: Any) -> Any:
    """A mapping's content as TOML would give it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, Path) else value


def write_study(study: Study, folder: Path) -> None:
    """Write the study and the code of its Python steps, for `load_study` in a job."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.json").write_text(study.model_dump_json(indent=1), encoding="utf-8")
    for part in (*study.steps, *study.comparators.values()):
        if part.source is not None:
            (folder / f"{part.sha256}.py").write_bytes(part.source)


def migrated(stored: dict[str, Any]) -> Study:
    """The study that a model or a run's record holds, whichever release wrote it."""
    return checked_study(_FIRST_RELEASE | _SECOND_RELEASE | stored, "The model's study")


def stored_study(
    stored: dict[str, Any], steps_from: Path | Mapping[str, Any] | None = None, data_end: date | None = None
) -> Study:
    """A model's study, made ready for other records.

    What described the training files is dropped. The user's own study, `steps_from`, may describe the new files, and
    is the only source of Python code and of an index file.
    """
    study = migrated({**stored, "data_end": data_end, "date_order": None})
    own = load_study(steps_from) if steps_from is not None else None
    study = study.model_copy(update={"steps": [_same_step(step, own) for step in study.steps]})
    stated = _changes(steps_from).keys() & _ABOUT_THE_FILES if steps_from is not None else set()
    stated -= {"data_end"} if data_end else set()
    if "columns" not in stated:
        study = study.for_other_files()
    if own is None:
        return study
    return study.accepting(own.accept).model_copy(
        update={
            **{key: getattr(own, key) for key in stated},
            "views": _views_for_other_files(study, own, "views" in _changes(steps_from or {})),
            # Another site has classes of visit of its own.
            "stays": study.stays.model_copy(update={"classes": own.stays.classes or study.stays.classes}),
            "table": own.table if own.table and study.table else study.table,
            "index": own.index if own.index.file and study.index.file else study.index,
            "outcome": _with_local_codes(
                study.outcome, own.outcome if own.outcome.name == study.outcome.name else None
            ),
            "measurements": {k: _with_local_codes(v, own.measurements.get(k)) for k, v in study.measurements.items()},
            "conditions": {k: _with_local_codes(v, own.conditions.get(k)) for k, v in study.conditions.items()},
        }
    )


def _views_for_other_files(trained: Study, own: Study, is_stated: bool) -> dict[str, str]:
    """The user's views take the place of the model's, unless they only add to them, as a view of scores does."""
    replaces = is_stated and (not own.views or own.views.keys() & trained.views.keys() - {"scores", "index"})
    return own.views if replaces else trained.views | own.views


def _with_local_codes(concept: Concept, own: Concept | None) -> Concept:
    codes = dict.fromkeys([*concept.local_codes, *(own.local_codes if own else [])])
    update: dict[str, Any] = {"local_codes": list(codes)}
    if isinstance(concept, Measurement) and isinstance(own, Measurement) and own.unit == concept.unit:
        update["factors"] = concept.factors | own.factors
    return concept.model_copy(update=update)


def _same_step(step: Step, own: Study | None) -> Step:
    """A model's step with its Python code from the user's study, which must be the code that it was trained with."""
    if step.sql is not None:
        return step
    given = next((each for each in own.steps if each.name == step.name), None) if own else None
    if given is None or given.source is None:
        raise InputError(
            f"The model was trained with the Python step '{step.name}' ({step.file}), and a model holds no code. "
            "Pass the study that has this step with --study."
        )
    if given.sha256 != step.sha256 or given.function != step.function:
        raise InputError(
            f"The step '{step.name}' in {given.file} is not the one that the model was trained with. "
            f"Use {step.function} from the file whose SHA-256 is {step.sha256}, or train again."
        )
    return step.with_source(given.source, given.sha256 or "")


def _with_files(study: Study, locate: Callable[[UserFunction], Path], index_file: Path) -> Study:
    """The study with the code of its Python functions loaded, and with the path of its index file."""

    def loaded(part: Naming, title: str) -> Naming:
        if not part.file:
            return part
        try:
            # Git on Windows changes line ends, which changes no code.
            source = locate(part).read_bytes().replace(b"\r\n", b"\n")
        except OSError as error:
            raise InputError(f"Cannot read {locate(part)} for the {title}: {error.strerror}.") from None
        return part.with_source(source, hashlib.sha256(source).hexdigest())

    steps = [loaded(step, f"step '{step.name}'") for step in study.steps]
    comparators = {name: loaded(each, f"comparator '{name}'") for name, each in study.comparators.items()}
    has_file = study.index.file and "index" not in study.views
    index = study.index.with_path(index_file.absolute()) if has_file else study.index
    return study.model_copy(update={"steps": steps, "comparators": comparators, "index": index})


def _merged(defaults: dict[str, Any], changes: dict[str, Any], origin: str) -> dict[str, Any]:
    """The default study with the user's changes. A measurement or condition keeps the keys that are not changed."""
    merged = defaults | changes
    if "horizon_days" in changes and "horizon_years" not in changes:
        del merged["horizon_years"]
    if isinstance(changes.get("table"), dict):
        return _for_a_table(merged, defaults, changes, origin)
    views, index = changes.get("views"), changes.get("index", {})
    if isinstance(views, dict) and "index" in views and isinstance(index, dict):
        if index.get("at", "table") != "table" or index.get("file", STAGED_INDEX) != STAGED_INDEX:
            raise InputError(f"{origin} has a view 'index', which gives the index dates. Remove `at` and `file`.")
        merged["index"] = index | {"at": "table", "file": STAGED_INDEX}
    outcome = changes.get("outcome")
    if isinstance(outcome, dict):
        merged["outcome"] = _outcome(defaults["outcome"], outcome, origin)
    for group in ("measurements", "conditions"):
        if isinstance(changes.get(group), dict):
            merged[group] = concepts = dict(defaults[group])
            for name, change in changes[group].items():
                if change is not False:
                    concepts[name] = _changed(concepts.get(name, {}), change) if isinstance(change, dict) else change
                elif concepts.pop(name, None) is None:
                    raise InputError(f"{origin} drops '{group}.{name}', which the default study lacks.")
    return merged


def _outcome(usual: dict[str, Any], own: dict[str, Any], origin: str) -> dict[str, Any]:
    """An outcome with its own codes, or of another kind, is another outcome, and inherits nothing."""
    event = own.get("event", "diagnosis")
    events = [each for each in EVENTS if each in event] if isinstance(event, list) else [str(event)]
    if "diagnosis" not in events:
        return {"name": " or ".join(events)} | own
    if "codes" in own:
        return own
    name = " or ".join([usual["name"], *(each for each in events if each == "death")])
    given = str(own.get("name", name)).casefold()
    if given != name and (len(events) == 1 or usual["name"] not in given):
        raise InputError(
            f"{origin} names another outcome, which would keep the codes of {usual['name']}. Give it `codes`."
        )
    return usual | {"name": name} | own


def _for_a_table(
    merged: dict[str, Any], defaults: dict[str, Any], changes: dict[str, Any], origin: str
) -> dict[str, Any]:
    """The merged study for `[table]`. Keys that apply only to records are refused."""
    for key in _ONLY_FOR_RECORDS:
        if key == "columns" and isinstance(changes.get(key), dict) and changes[key].keys() == {"scores"}:
            continue  # a file of scores may have its own names, whatever it is judged against
        if key == "population" and isinstance(changes.get(key), dict) and changes[key].keys() == {"where"}:
            continue
        if changes.get(key) not in (None, defaults.get(key), _FOR_A_TABLE.get(key)):
            raise InputError(
                f"{origin} has [table], whose rows are used as they are, so `{key}` cannot apply. Remove it."
            )
    table, own = changes["table"], changes.get("outcome", {})
    if "label" in table and "horizon_years" not in changes:
        merged.pop("horizon_years", None)
    if not isinstance(own, dict):
        return merged  # which the check refuses
    own = {} if own == defaults["outcome"] else own
    if extra := own.keys() - {"name", "event"}:
        raise InputError(
            f"{origin} has [table], which gives the outcome, so `outcome.{min(extra)}` cannot apply. Remove it."
        )
    column = str(table.get("label") or table.get("event"))
    name = (
        "the outcome"
        if column.casefold() in ("label", "event", "status", "outcome", "target", "class", "y")
        else column
    )
    is_death = own.get("event") == "death"
    outcome = {"name": own.get("name", "death" if is_death else name), "event": "death" if is_death else "given"}
    return merged | _FOR_A_TABLE | {"outcome": outcome}


def _changed(concept: dict[str, Any], change: dict[str, Any]) -> dict[str, Any]:
    """A default concept with the user's changes. New `codes` drop `ended_by`, since it may be another condition."""
    kept = {key: value for key, value in concept.items() if key != "ended_by" or "codes" not in change}
    return kept | change
