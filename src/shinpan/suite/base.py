"""What every part of a suite has in common."""

from typing import Self, TypeVar

from pydantic import BaseModel, ConfigDict, NonNegativeInt

Part = TypeVar("Part", bound=BaseModel)


class Settings(BaseModel):
    """Frozen, and strict about unknown keys. Field docstrings become the JSON Schema's descriptions."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    def part(self, kind: type[Part]) -> Part:
        """The keys that one of its base classes has."""
        return kind(**{name: getattr(self, name) for name in kind.model_fields})

    def changed(self, **keys: object) -> Self:
        """A copy with other values, which are checked."""
        return self.model_validate(dict(self) | keys)


class Design(Settings):
    """What both reading the cases and analysing them depend on."""

    paired: bool = True
    """With false, the systems have different cases, as two weeks of logs do."""
    seed: NonNegativeInt = 0
