"""The study's `[table]` section, which names the columns of a table that has a row for each prediction."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from heartline.processing.study.section import Section


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(_as_text)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_as_list)]


class TableSettings(Section):
    label: Text | None = None
    positive: Texts = Field((), max_length=1000)  # the values of `label` or `event` that are the outcome
    negative: Texts = Field((), max_length=1000)  # and those that are none. Rows with any other are set aside
    days: Text | None = None
    event: Text | None = None
    death: Text | None = None  # a column, or else a value of `event`
    # False says that every row is a patient of its own.
    patient: Literal[False] | Text | None = Field(None, union_mode="left_to_right")
    date: Text | None = None
    site: Text | None = None
    sheet: Text | None = None  # of a workbook
    # Patterns of columns' names.
    ignore: Texts = ()
    numbers: Texts = ()
    categories: Texts = ()
    codes: Texts = ()

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        is_labelled = self.label and not (self.days or self.event or self.death)
        is_timed = self.days and self.event and not self.label
        if not (is_labelled or is_timed):
            raise ValueError("give either `label`, or `days` and `event` (and `death`, if deaths compete)")
        if both := {*map(str.casefold, self.positive)} & {*map(str.casefold, self.negative)}:
            raise ValueError(f"{min(both)} is both `positive` and `negative`: keep one")
        return self
