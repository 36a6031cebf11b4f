"""A whole study: its own keys, its sections, and the checks between them. The default codes are in `records.toml`."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    PrivateAttr,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from heartline.processing.columns import NOT_INPUTS, is_input
from heartline.processing.study.comorbidities import groups_of
from heartline.processing.study.comparators import Comparator
from heartline.processing.study.index_kinds import Contact
from heartline.processing.study.modelling import Gate, Training, Validation
from heartline.processing.study.section import Section
from heartline.processing.study.sections import (
    OUTCOME,
    About,
    Code,
    Concept,
    Condition,
    Days,
    Index,
    Inputs,
    Measurement,
    Name,
    Outcome,
    Population,
    QuestionName,
    Sql,
    Stays,
    Step,
)
from heartline.processing.study.table import TableSettings

_RESERVED = (*NOT_INPUTS, "age", "sex", OUTCOME)


class Study(Section):
    """What to predict, from what, for whom and how. Its fields are the keys of a study file.

    >>> heartline.load_study({"horizon_days": 30}).question_name
    'heart-failure-30d'
    """

    name: QuestionName | None = Field(
        None,
        description="The question's name in the registry, the scores and the report. Otherwise it is made from the "
        "outcome and the horizon.",
        examples=["heart-failure-5y"],
    )
    about: About = Field(default_factory=About, description="Text for the report's first page and the model card.")
    horizon_years: int | None = Field(
        None,
        ge=1,
        le=100,
        strict=True,
        description="For how long after the index date the outcome counts.",
        json_schema_extra={"default": 5},
    )
    horizon_days: Days | None = Field(
        None, description="The horizon in days, in place of `horizon_years`.", examples=[30]
    )
    history_years: int | None = Field(
        None,
        ge=1,
        le=150,
        strict=True,
        description="How far back from the data's end records are used. Otherwise it is as far as they cover the "
        "living as well as the dead.",
        examples=[10],
    )
    min_age: int = Field(
        18, ge=0, le=150, strict=True, description="The least age on the index date, in completed years."
    )
    data_end: date | None = Field(
        None,
        ge=date(1850, 1, 1),
        le=date(2260, 1, 1),
        description="The day until which the records are complete. Otherwise it is the last day that they really "
        "cover.",
        examples=[date(2021, 12, 9)],
    )
    seed: int = Field(
        0, ge=0, lt=2**31, strict=True, description="Decides the split, the sample and everything random in training."
    )
    min_history_days: int = Field(
        365,
        ge=0,
        le=36500,
        strict=True,
        description="The history that a row needs, from the start of follow-up or else from the first contact.",
    )
    infer_follow_up: bool = Field(
        True,
        description="Infer who has left, among patients with no stated period of follow-up. Otherwise they are "
        "followed to the data's end.",
    )
    gap_days: int = Field(
        0, ge=0, le=36500, strict=True, description="Rows whose outcome comes within this many days are left out."
    )
    max_reading_age_years: int = Field(
        2,
        ge=1,
        le=150,
        strict=True,
        description="A patient with no stated period of follow-up gets rows for this long after a record.",
    )
    max_set_aside: float = Field(
        0.05,
        ge=0,
        le=1,
        description="The build stops if a larger share is faulty among a table's rows, a measurement's, the outcome's "
        "or the deaths.",
    )
    date_order: Literal["day-first", "month-first"] | None = Field(
        None,
        description="How to read a date such as 03/04/2021. Otherwise each column's values decide.",
        examples=["day-first"],
    )
    accept: tuple[Code, ...] = Field(
        (), description="The ids of alarms that you have looked into.", examples=[["feed-gap:condition:2016-01"]]
    )
    columns: dict[str, dict[str, str | Annotated[list[str], Field(min_length=1)]]] = Field(
        default_factory=dict,
        description="Your names for the columns of each table, or of `scores`. `CODE` may be a pattern or a list.",
        examples=[{"patients": {"Id": "MRN"}}],
    )
    views: dict[Name, Sql] = Field(
        default_factory=dict,
        description="A DuckDB `SELECT` for each of Heartline's tables, in which yours are `raw.NAME`.",
        examples=[{"conditions": "SELECT mrn AS PATIENT, day AS START, icd AS CODE FROM raw.dx"}],
    )
    table: TableSettings | None = Field(
        None,
        description="Says that DATA is one table with a row for each prediction. The keys that make rows from records "
        "are then refused.",
    )
    rules_version: SkipJsonSchema[Literal[1, 2, 3]] = 3  # see `has_old_rules` and `times_stays_by_hindsight`
    stays: Stays = Field(default_factory=Stays, description="Which visits are hospital stays.")
    index: Index = Field(default_factory=Index, description='When a prediction is made. Its codes are for `"events"`.')
    population: Population = Field(default_factory=Population, description="Who gets a row, as of the index date.")
    subgroups: dict[Name, Sql] = Field(
        default_factory=dict,
        description="More groups to report on, each as SQL over one row. One named like the report's own, such as "
        "`age`, replaces it.",
        examples=[{"diabetes": "has_diabetes = 1"}],
    )
    outcome: Outcome = Field(description="What is predicted. By default it is heart failure.")
    inputs: Inputs = Field(default_factory=Inputs, description="What the model may learn from.")
    measurements: dict[Name, Measurement] = Field(
        description="Each gives the inputs `NAME` and `NAME_last`. A section named like a default one changes only "
        "the keys that it gives, and `NAME = false` under `[measurements]` drops it."
    )
    conditions: dict[Name, Condition] = Field(
        description="Each gives the input `has_NAME`, and may also list medicines or procedures. The default ones are "
        "changed or dropped as measurements are."
    )
    steps: list[Step] = Field(
        default_factory=list,
        description="Your own changes to the readings or the rows. They run in order, those on readings first.",
    )
    comparators: dict[Name, Comparator] = Field(
        default_factory=dict,
        description="A rival that is evaluated beside the model, and never shipped. A higher value must mean a higher "
        "risk.",
    )
    validation: Validation = Field(default_factory=Validation, description="How the model is tested.")
    training: Training = Field(
        default_factory=Training,
        description="How the model is fitted. `impute`, `one_hot`, `scale` and `balance` prepare the rows for the "
        "trees alone, inside each fold.",
    )
    gate: Gate = Field(
        default_factory=Gate,
        description="A model is registered only if it meets each limit on patients that it has not seen, and its "
        "records raise no alarm.",
    )
    _from_other_files: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        columns = [*_RESERVED, *self.measurements]
        columns += [f"{name}_last" for name in self.measurements] + [f"has_{name}" for name in self.conditions]
        codes = [code for each in self.measurements.values() for code in _all_codes(each)]
        for what, names in {
            "column": columns,
            "name": [OUTCOME, *self.measurements, *self.conditions],
            "measurement code": codes,
            "step name": [step.name for step in self.steps],
        }.items():
            for name, count in Counter(names).items():
                if count > 1:
                    raise ValueError(f"the {what} '{name}' is taken already: choose another")
        for name in self.measurements:
            if not is_input(name):
                raise ValueError(f"the name '{name}' is taken already: choose another")
        if self.outcome.event == "given" and not self.table:
            raise ValueError("the outcome's `event` must be diagnosis, admission or death")
        is_labelled = bool(self.table and self.table.label)
        if (self.horizon_years and self.horizon_days) or not (self.has_horizon or is_labelled):
            raise ValueError("give `horizon_years` or `horizon_days`, and not both")
        if self.gap_days and is_labelled:
            raise ValueError("`gap_days` needs `days` and `event` under [table], since a label does not say when")
        if self.gap_days >= (self.horizon_days or 365 * (self.horizon_years or 1)):
            raise ValueError("`gap_days` must be shorter than the horizon")
        for name in (*self.population.require, *self.population.exclude):
            if name not in self.conditions:
                raise ValueError(f"[population] names '{name}', but there is no [conditions.{name}]")
        if self.table and any(each.score == "lace" for each in self.comparators.values()):
            raise ValueError(
                "the score lace needs dated stays and visits. For a table, write it in `sql` from your columns"
            )
        if self.contact == "reading" and not self.measurements:
            raise ValueError(f'at = "{self.index.at}" needs a measurement')
        return self

    @property
    def has_horizon(self) -> bool:
        """Whether the study has a horizon. Only one with a table's label may lack it."""
        return bool(self.horizon_days or self.horizon_years)

    @property
    def horizon(self) -> str:
        """The horizon in words, such as "5 years"."""
        if not self.has_horizon:
            return "the label's own horizon"
        number, unit = (self.horizon_days, "day") if self.horizon_days else (self.horizon_years, "year")
        return f"{number} {unit}" if number == 1 else f"{number} {unit}s"

    @property
    def question_name(self) -> str:
        """The study's `name`, or else one from its outcome and horizon, such as heart-failure-5y."""
        outcome = re.sub("[^a-z0-9]+", "-", self.outcome.name.lower())[:32].strip("-") or "outcome"
        horizon = f"{self.horizon_days}d" if self.horizon_days else f"{self.horizon_years}y"
        return self.name or (f"{outcome}-{horizon}" if self.has_horizon else outcome)

    @property
    def days_in_horizon(self) -> float:
        """The horizon's average length in days. A label without a horizon counts as known after a day."""
        return self.horizon_days or 365.25 * (self.horizon_years or 0) or 1

    @property
    def contact(self) -> Contact:
        """What shows that a patient was seen: any record, or only a listed reading."""
        return self.index.kind.contact

    @property
    def needs_visits(self) -> bool:
        """Whether the index dates or the outcome come from visits."""
        return self.index.kind.needs_visits or self.needs_stays

    @property
    def needs_stays(self) -> bool:
        """Whether the index dates or the outcome come from hospital stays."""
        return self.index.kind.needs_stays or "admission" in self.outcome.events

    @property
    def has_old_rules(self) -> bool:
        """Whether inputs are made as release 0.2 made them, for a model that was trained on such inputs.

        Each is then named by its record's first code as written, counts from its record's date, and takes every value.
        """
        return self.rules_version == 1

    @property
    def times_stays_by_hindsight(self) -> bool:
        """Whether a stay has a row before it was known to be one, for a model that release 0.3 trained on such rows."""
        return self.rules_version < 3

    @property
    def uses_unlisted_codes(self) -> bool:
        """Whether a record can matter though the study does not list its code: as an input, a visit or a contact."""
        return bool(
            self.inputs.all_codes
            or self.infer_follow_up
            or self.contact == "record"
            or self.outcome.events != ("diagnosis",)
            or self.outcome.confirm_within_days
            or self.has_row_sql
            or self.comorbidities
        )

    @property
    def has_row_sql(self) -> bool:
        """Whether it has SQL over one row: for the population, a subgroup or a comparator."""
        return bool(self.population.where or self.subgroups or any(each.sql for each in self.comparators.values()))

    @property
    def comorbidities(self) -> dict[str, Condition]:
        """The conditions that its built-in scores count. They are matched as its own are, and give no input."""
        scores = [each.score for each in self.comparators.values() if each.score]
        return {name: Condition(codes=group.codes) for name, group in groups_of(scores).items()}

    @property
    def is_from_other_files(self) -> bool:
        """Whether `columns` describes the files that a model was trained on, which need not be those at hand."""
        return self._from_other_files

    def for_other_files(self) -> "Study":
        """The study for new records, whose columns may have their usual names even if `columns` renames them.

        >>> heartline.load_study().for_other_files().is_from_other_files
        True
        """
        study = self.model_copy()
        study._from_other_files = True
        return study

    def accepting(self, ids: Iterable[str]) -> "Study":
        """The study with these alarms accepted too.

        Args:
            ids: The ids of their findings.

        >>> heartline.load_study().accepting(["feed-gap:condition:2016-01"]).accept
        ('feed-gap:condition:2016-01',)
        """
        return self.model_copy(update={"accept": tuple(dict.fromkeys([*self.accept, *map(str.strip, ids)]))})

    def with_given_labels(self) -> "Study":
        """The study where a file gives the labels, so that the records need not show the outcome.

        >>> heartline.load_study().with_given_labels().outcome.event
        'given'
        """
        return self.model_copy(update={"outcome": self.outcome.model_copy(update={"event": "given", "or_events": ()})})

    def for_processing(self) -> "Study":
        """The part of the study that decides the feature table. The other settings get their defaults.

        >>> heartline.load_study({"training": {"folds": 5}}).for_processing().training.folds
        3
        """
        scores = {name: each for name, each in self.comparators.items() if not each.estimator}
        modelling = {"about": About(), "validation": Validation(), "training": Training(), "gate": Gate()}
        return self.model_copy(update={"name": None, "comparators": scores, **modelling})


def _all_codes(concept: Concept) -> set[str]:
    return set(concept.local_codes).union(*concept.codes.values())
