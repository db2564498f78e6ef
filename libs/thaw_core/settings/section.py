"""What the sections of the settings share."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

from thaw_core.settings.bounds import given_only

Share = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]


def _midnight(value: object) -> object:
    if re.fullmatch(r"(19|20)\d{6}", str(value)):  # or it would be a second in 1970
        raise ValueError("write a date as 2024-01-31")
    return datetime.combine(value, time()) if type(value) is date else value


def _utc(value: datetime) -> datetime:
    return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


_IS_PLAUSIBLE = given_only(lambda at: 1900 <= at.year <= 2200, "its year must be 1900 to 2200")
Time = Annotated[datetime, BeforeValidator(_midnight), _IS_PLAUSIBLE, AfterValidator(_utc)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_one(cls, value: object, info: ValidationInfo) -> object:
        if (
            isinstance(value, bool)
            and cls.model_fields[info.field_name or ""].annotation is not bool
        ):
            raise ValueError("it is not a switch")
        return value
