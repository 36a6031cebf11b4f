"""The profile: all that a model remembers of its table's columns, so that one row is read as it would be among many."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from heartline.common.errors import InputError

INPUT_ROLES = ("number", "category", "codes")
OUTCOME_ROLES = ("label", "days", "event", "death")
# The roles of the columns that nothing reads, with the words for them.
UNUSED = {
    "ignored": "ignored by the study",
    "id": "ids",
    "personal": "names or contact details",
    "other date": "dates",
    "text": "free text",
    "empty": "empty",
    "other race": "race or ethnicity",
}


class NumberScale(BaseModel):
    """How a column's numbers were written in training, and which values it can have. No figure is one patient's."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    unit: str = ""  # or currency, as its cells had it
    decimal_mark: Literal[".", ","] = "."
    groups_thousands: bool = False
    values: list[float] = []  # if it has only two, as a flag does
    usual: tuple[float, float, float] | None = None  # the tenth lowest patient's, the median and the tenth highest's
    placeholders: list[float] = []  # those that stood for a missing value in training
    may_be_negative: bool = True
    placeholder_limit: float | None = None  # past this size, 999 and its like are placeholders
    limit: float | None = None  # and past this one, any value is impossible


class TableColumn(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str  # in the user's table
    role: str
    input: str | None = None  # its name in the feature table
    # The categories that ten patients share, the commonest first. For a column of numbers, its words for missing.
    categories: list[str] = []
    system: str = ""  # the prefix of its inputs' names, for codes other than diagnoses
    # From format 3 on.
    scale: NumberScale | None = None
    filled: float | None = None  # the share of the rows that have a code
    rare: float | None = None  # the share of the filled cells whose category is not among `categories`


class TableProfile(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    format_version: Literal[1, 2, 3] = 1  # see `excludes_as_records`. Format 3 added what the inputs are checked by
    columns: list[TableColumn]
    same_person: str | None = None  # a column by which several of the study's patients seem to be one person

    @classmethod
    def stored(cls, profile: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(profile.get("table"))
        except ValidationError:
            raise InputError(
                "The model's profile of its table is damaged, or is of a later release. Upgrade Heartline, or train "
                "the model again."
            ) from None

    @property
    def excludes_as_records(self) -> bool:
        """Whether `exclude` is matched as for records. In format 1 it knew a code only by its inputs' exact names.

        A model keeps the rule that it was trained by, since its risks would otherwise change.
        """
        return self.format_version > 1

    def having(self, *roles: str) -> list[TableColumn]:
        return [column for column in self.columns if column.role in roles]

    def name_of(self, role: str) -> str | None:
        return next((column.name for column in self.having(role)), None)
