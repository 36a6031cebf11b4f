"""The study's settings for training and for the gate."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from heartline.processing.study.section import Section
from heartline.processing.study.user_function import Function, UserFunction

MAX_CANDIDATES = 24


class Validation(Section):
    """The `[validation]` table."""

    by: Literal["patient", "time", "site"] = "patient"
    cut: date | None = None

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        if self.cut and self.by != "time":
            raise ValueError('`cut` goes with by = "time"')
        return self


class Training(Section):
    """The `[training]` table."""

    model: Literal["xgboost", "linear"] = "xgboost"
    impute: Literal["none", "median", "mean"] = "none"
    one_hot: bool = True
    scale: Literal["none", "standard", "min_max"] = "none"
    balance: Literal["none", "smote", "undersample", "class_weight"] = "none"

    folds: int = Field(5, ge=2, le=10)
    max_trees: int = Field(400, ge=1, le=5000)
    learning_rate: float = Field(0.1, gt=0, le=1)
    max_depth: tuple[Annotated[int, Field(ge=1, le=12)], ...] = Field((3,), min_length=1)
    min_child_weight: tuple[Annotated[float, Field(ge=0, le=1e6)], ...] = Field((5.0,), min_length=1)

    sensitivity: float | None = Field(None, gt=0, le=1)
    threshold: float | None = Field(None, gt=0, lt=1)
    monotone: dict[str, Literal["increasing", "decreasing"]] = Field(default_factory=dict)

    @field_validator("max_depth", "min_child_weight", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else (value,)

    @model_validator(mode="after")
    def _can_be_done(self) -> Self:
        if len(self.max_depth) * len(self.min_child_weight) > MAX_CANDIDATES:
            raise ValueError(f"max_depth and min_child_weight make over {MAX_CANDIDATES} pairs; list fewer values")
        if self.balance == "smote" and not self.one_hot:
            raise ValueError("SMOTE measures distances between rows, so it needs one_hot = true")
        if self.sensitivity and self.threshold:
            raise ValueError("give `sensitivity` or `threshold`, and not both")
        return self

    @property
    def signs(self) -> dict[str, int]:
        return {name: 1 if direction == "increasing" else -1 for name, direction in self.monotone.items()}


class Comparator(UserFunction):
    """A rival to report beside the model: an existing score in SQL, or an estimator that is fitted in each fold."""

    sql: str | None = Field(None, min_length=1)
    estimator: Function | None = None

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if (self.sql is None) == (self.estimator is None):
            raise ValueError("give exactly one of `sql` and `estimator`")
        return self

    @property
    def reference(self) -> str | None:
        return self.estimator


class Gate(Section):
    """The `[gate]` table."""

    min_auc: float = Field(0.60, ge=0, le=1)
    observed_expected_factor: float = Field(3.0, ge=1)
    calibration_factor: float = Field(1.25, ge=1)
    max_auc_loss: float = Field(0.0, ge=0, le=1)
