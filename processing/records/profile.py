"""The profile: what ingest decided from all the training records, such as units and the limits of values.

A model stores it. Scoring applies it and decides nothing afresh, so a patient gets the same inputs alone as in any
cohort. It holds nothing about a single patient: its codes are inputs or are shared by ten patients, and its limits are
coarse.
"""

from datetime import date, timedelta
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from heartline.common.errors import InputError


class ValueLimits(BaseModel):
    """The sizes, whatever their sign, past which a code's values are absurd."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    any_value: float
    placeholder: float  # for a value such as 999


class Level(BaseModel):
    """The mean and the standard deviation of the log2 of an input's values."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    mean: float
    spread: float


class SiteProfile(BaseModel):
    """A site with ten patients in the last year. Its fields are those of `Profile`, for this site alone."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    patients_last_year: int
    arrivals: dict[str, dict[str, float]]
    levels: dict[str, Level]


class Profile(BaseModel):
    """A later release may add a field with a default. Any other change needs a new version, and a migration."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format_version: Literal[1] = 1
    headings: list[str] = Field(default_factory=list)  # codes that name no input
    ingredients: dict[str, list[str]] = Field(default_factory=dict)  # by medicine
    units: dict[str, str] = Field(default_factory=dict)  # by input; "" where its values have none
    value_limits: dict[str, ValueLimits] = Field(default_factory=dict)  # by input
    # By input: the share of its values that were text, if any were. None in the profiles of release 0.3.
    in_words: dict[str, float] | None = None
    migration_days: list[date] = Field(default_factory=list)  # on which old diagnoses were copied in
    timed_columns: list[str] = Field(default_factory=list)  # in which 00:00:00 is a time of day: see `midnights.py`
    # The classes of visit that counted as stays, for the user's information. They change no input.
    stay_classes: list[str] = Field(default_factory=list)
    history_start: date | None = None  # if older records were cut off
    history_days: int | None = None  # from then to the data's end
    windows_days: list[int | float] = Field(default_factory=list)
    periods_end_on_records: bool = False
    diagnoses_are_contacts: bool = False
    # How records arrived in the year up to `last_day`: see `Arrivals.usual_shares`.
    last_day: date | None = None
    days_in_last_year: int = 365  # fewer, if the records span less
    arrivals: dict[str, dict[str, float]] = Field(default_factory=dict)
    patients_last_year: int | None = None  # rounded down. None in the profiles of release 0.3
    feed_starts: dict[str, date] = Field(default_factory=dict)  # by kind of record: the month from which it arrives
    levels: dict[str, Level] = Field(default_factory=dict)  # by input
    rescalings: dict[str, bool] = Field(default_factory=dict)  # by id: whether a change of unit had values set aside
    sites: dict[str, SiteProfile] = Field(default_factory=dict)
    ended_at_sites: dict[str, list[str]] = Field(default_factory=dict)  # by site: the feeds that ended early
    changes: list[str] = Field(default_factory=list)  # the ids of the changes in its feeds: see `changes_learnt`

    @classmethod
    def stored(cls, content: dict[str, Any]) -> Self:
        """The profile that a model holds, as `quality.json` had it."""
        try:
            return cls.model_validate(content)
        except ValidationError:
            raise InputError(
                "The model's profile of its training records is damaged, or is of a later release. Upgrade Heartline, "
                "or train the model again."
            ) from None

    def history_start_for(self, day: date) -> date | None:
        """The first day whose records count on `day`, so that no history is longer than those in training."""
        if self.history_start is None or self.history_days is None:
            return None
        rolling = day - timedelta(self.history_days)
        return max(rolling, self.history_start) if day >= self.history_start else rolling
