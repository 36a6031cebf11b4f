"""The sections of a study that say what to take from the records, each key with its meaning, default and checks."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PrivateAttr,
    StringConstraints,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from heartline.processing.study.index_kinds import INDEX_KINDS, IndexKind
from heartline.processing.study.section import Section
from heartline.processing.study.user_function import Function, UserFunction

OUTCOME = "outcome"
ANY_SYSTEM = "any"
Event = Literal["diagnosis", "admission", "death", "given"]  # "given" is by a table's labels
EVENTS = ("diagnosis", "admission", "death")


def _code_as_text(code: Any) -> Any:
    return str(code) if type(code) is int else code


def _whole_if_possible(days: float) -> int | float:
    return int(days) if days == int(days) else days


def _by_system(codes: Any) -> Any:
    return {ANY_SYSTEM: codes} if isinstance(codes, list) else codes


Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,47}$")]
Code = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(_code_as_text)]
Codes = Annotated[dict[str, list[Code]], BeforeValidator(_by_system, list[str] | dict[str, list[str]])]
Sql = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
QuestionName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$")]
Days = Annotated[int, Field(ge=1, le=36500, strict=True)]
Delay = Annotated[int, Field(ge=0, le=3650, strict=True)]
# A whole number stays one, since it is part of inputs' names.
Window = Annotated[
    float,
    Field(ge=0.001, le=36500, strict=True),
    PlainSerializer(_whole_if_possible),
    AfterValidator(_whole_if_possible),
]


class Concept(Section):
    """Something that the study identifies by codes."""

    codes: Codes = Field(
        default_factory=dict,
        description="Its codes, in any system or by system, as in `codes.icd10`. They replace all of a default's.",
        examples=[["I50*"]],
    )
    local_codes: list[Code] = Field(
        default_factory=list, description="Codes to add to those, which match in any system.", examples=[["HF01"]]
    )

    @property
    def has_codes(self) -> bool:
        return bool(self.local_codes) or any(self.codes.values())

    @property
    def needs_codes(self) -> bool:
        return True

    @model_validator(mode="after")
    def _has_a_code(self) -> Self:
        if self.needs_codes and not self.has_codes:
            raise ValueError("give it `codes`, or check the spelling of its name")
        return self


class CodedFinding(Concept):
    answer_to: Codes = Field(
        default_factory=dict,
        description="Questions whose answer counts, if it is one of `codes` or the words in `codes.answer`.",
        examples=[{"loinc": ["72166-2"]}],
    )


class Condition(CodedFinding):
    ended_by: Codes = Field(
        default_factory=dict,
        description="Codes and answers that end it until it is next recorded. Giving `codes` drops a default's.",
        examples=[{"icd10": ["Z87.891"]}],
    )


class Outcome(CodedFinding):
    name: str = Field(
        "the outcome", description="Its name in the report. A diagnosis with another name needs its own `codes`."
    )
    event: Event = Field(
        "diagnosis",
        description="The first record with one of `codes`, the next stay, or death. Of a list, whichever comes first. "
        "With `codes`, a stay counts only if its reason or one of its records has one.",
        json_schema_extra={"enum": list(EVENTS)},
    )
    or_events: SkipJsonSchema[tuple[Event, ...]] = ()  # the others, if the study lists several
    confirm_within_days: Days | None = Field(
        None,
        description="Count a diagnosis only if it is an inpatient one, or is repeated on a later day within this time.",
        examples=[365],
    )

    @model_validator(mode="before")
    @classmethod
    def _first_of_several_events(cls, keys: Any) -> Any:
        if not (isinstance(keys, dict) and isinstance(keys.get("event"), list)):
            return keys
        events = [each for each in EVENTS if each in keys["event"]]
        if not events or any(each not in EVENTS for each in keys["event"]):
            raise ValueError(f"`event` must be one or more of {', '.join(EVENTS)}")
        return keys | {"event": events[0], "or_events": events[1:]}

    @property
    def events(self) -> tuple[Event, ...]:
        """Whichever of these comes first is the outcome."""
        return self.event, *self.or_events

    @property
    def needs_codes(self) -> bool:
        return self.event == "diagnosis"

    @model_validator(mode="after")
    def _keys_suit_the_event(self) -> Self:
        if self.confirm_within_days and self.event != "diagnosis":
            raise ValueError("`confirm_within_days` is for a diagnosis alone")
        if self.has_codes and self.event == "death":
            raise ValueError("a death has no codes: remove them")
        return self


class Index(Concept):
    """When predictions are made."""

    at: str = Field("years", description="The kind of index date.", json_schema_extra={"enum": list(INDEX_KINDS)})
    file: str | None = Field(
        None,
        description='For `"table"`, a CSV or Parquet file of index dates, or a folder of them. Its path starts at the '
        "study's folder.",
        examples=["index.csv"],
    )
    cohort: int | None = Field(
        None,
        strict=True,
        description="The `cohort_definition_id` to take, if that file is OHDSI's cohort table.",
        examples=[7],
    )
    after_hours: float = Field(
        0,
        ge=0,
        le=8760,
        strict=True,
        description='For `"admissions"`, the hours from the start of a stay to its prediction.',
        examples=[24],
    )
    # Private, so that no stored study can point at a file on this machine.
    _path: Path | None = PrivateAttr(None)

    @field_validator("at")
    @classmethod
    def _is_a_kind(cls, at: str) -> str:
        if at not in INDEX_KINDS:
            raise ValueError(f"must be one of {', '.join(INDEX_KINDS)}")
        return at

    @property
    def kind(self) -> IndexKind:
        return INDEX_KINDS[self.at]

    @property
    def needs_codes(self) -> bool:
        return self.kind.needs_codes

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        if self.kind.needs_file != (self.file is not None):
            raise ValueError('`file` and at = "table" go together: give both')
        if self.cohort is not None and not self.file:
            raise ValueError("`cohort` goes with a `file`")
        if self.has_codes and not self.needs_codes:
            raise ValueError('`codes` go with at = "events"')
        if self.after_hours and not self.kind.is_timed:
            raise ValueError('`after_hours` goes with at = "admissions"')
        return self

    @property
    def path(self) -> Path | None:
        return self._path

    def with_path(self, path: Path) -> Self:
        index = self.model_copy()
        index._path = path
        return index


class Population(Section):
    require: tuple[str, ...] = Field(
        (), description="Conditions of the study that a patient must have.", examples=[["diabetes"]]
    )
    exclude: tuple[str, ...] = Field(
        (), description="Conditions that a patient must not have.", examples=[["coronary"]]
    )
    max_age: int | None = Field(None, ge=0, le=150, strict=True, description="The greatest age.", examples=[85])
    where: Sql | None = Field(
        None,
        description="SQL over one row that must be true. Rows for which it is null are left out, and counted apart.",
        examples=["bmi_last >= 30"],
    )


class About(Section):
    """Text for the report's first page and the model card. Its limit keeps that page to one."""

    owner: str | None = Field(None, max_length=100, description="Who answers for the model.", examples=["Cardiology"])
    intended_use: str | None = Field(
        None, max_length=400, description="What it is for.", examples=["Choosing whom to invite for a check."]
    )
    action: str | None = Field(
        None, max_length=400, description="What happens to a flagged patient.", examples=["They get a letter."]
    )


class Stays(Section):
    classes: tuple[Code, ...] | None = Field(
        None,
        min_length=1,
        description="Exactly these classes of visit are stays, however long. Give them as written, or as OMOP's "
        "concept ids.",
        examples=[["inpatient", "8870"]],
    )
    join_days: int = Field(
        0,
        ge=0,
        le=365,
        strict=True,
        description="A stay that starts within this many days of another's end continues it.",
    )


class Delays(Section):
    """For how many days each table's records are unknown to inputs."""

    conditions: Delay = Field(0, description="The delay of diagnoses.", examples=[30])
    observations: Delay = Field(0, description="The delay of readings and other observations.", examples=[30])
    medications: Delay = Field(0, description="The delay of medicines.", examples=[30])
    procedures: Delay = Field(0, description="The delay of procedures.", examples=[30])
    encounters: Delay = Field(0, description="The delay of visits.", examples=[30])


class Inputs(Section):
    all_codes: bool = Field(
        True, description="Make inputs from every code, beside the listed measurements and conditions."
    )
    windows_days: tuple[Window, ...] = Field(
        (),
        max_length=8,
        description="The windows that are summarised beside the whole history. Otherwise they are chosen to suit its "
        "length.",
        examples=[[0.25, 365]],
    )
    chooses_windows: SkipJsonSchema[bool] = False  # true if the study gives no windows
    exclude: tuple[Code, ...] = Field(
        (),
        description="Patterns of records that feed no input: a code, a category, a listed input, or a kind such as "
        "`medicine/*`. They still give outcomes, index dates and the population.",
        examples=[["icd10/Z51.5", "procedure/*"]],
    )
    delay_days: Delays = Field(
        default_factory=Delays,
        description="For how many more days each table's records are unknown to inputs, as billing codes are.",
    )
    min_patients: int = Field(
        10, ge=2, strict=True, description="A code qualifies if this many patients have it before one of their rows."
    )
    max_codes: int = Field(
        1000, ge=1, le=20_000, strict=True, description="Of those, this many are taken, the commonest first."
    )

    @model_validator(mode="before")
    @classmethod
    def _absent_windows_are_chosen(cls, keys: Any) -> Any:
        return keys | {"chooses_windows": True} if isinstance(keys, dict) and "windows_days" not in keys else keys


class Measurement(Concept):
    unit: str = Field(
        description="The unit to which values are converted. A value with no unit is taken to be in it.",
        examples=["mg/dL"],
    )
    plausible: tuple[Annotated[float, Field(gt=-1e20)], Annotated[float, Field(lt=1e20)]] = Field(
        description="The lowest and the highest value that is used.", examples=[[20, 1000]]
    )
    factors: dict[str, Annotated[float, Field(gt=0, lt=1e20)]] = Field(
        default_factory=dict,
        description="What to multiply values by, for each unit that Heartline cannot convert.",
        examples=[{"mmol/L": 38.67}],
    )

    @model_validator(mode="after")
    def _range_is_in_order(self) -> Self:
        if self.plausible[0] > self.plausible[1]:
            raise ValueError("`plausible` must be [lowest, highest]")
        return self


class Step(UserFunction):
    """A user's own change to the readings, or to the rows' listed inputs."""

    name: str = Field(min_length=1, description="Its name in messages and counts.", examples=["pulse pressure"])
    on: Literal["readings", "quarters"] = Field(
        description="Whether it changes the listed measurements' readings, or the rows.", examples=["quarters"]
    )
    sql: str | None = Field(
        None,
        description="One DuckDB `SELECT`.",
        examples=["SELECT *, systolic - diastolic AS pulse_pressure FROM quarters"],
    )
    pandas: Function | None = Field(
        None,
        description="Or a function from DataFrame to DataFrame, in a file beside the study.",
        examples=["steps.py:bmi_change"],
    )
    pyspark: Function | None = Field(
        None,
        description="Or such a function for `--engine spark`, whose rows come in no order.",
        examples=["steps.py:bmi_change"],
    )

    @model_validator(mode="after")
    def _has_one_language(self) -> Self:
        if [self.sql, self.pandas, self.pyspark].count(None) != 2:
            raise ValueError("give exactly one of `sql`, `pandas` and `pyspark`")
        return self

    @property
    def reference(self) -> str | None:
        return self.pandas or self.pyspark
