"""What densities, mappings and scores share: they are frozen records of options, with names."""

import dataclasses
from typing import Any, ClassVar, Self, dataclass_transform

from posterity.archive import storable
from posterity.arrays import as_count
from posterity.errors import InputError

_named: dict[str, dict[str, type]] = {}


@dataclass_transform(frozen_default=True)
class Part:
    """Every subclass becomes a frozen dataclass, whose fields are its options.

    Parts with equal options are equal, which is what lets two fits share compiled code.
    """

    kind: ClassVar[str]
    name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        cls.name = name or cls.__name__
        if name:
            storable(f"{cls.kind}.{name}")(cls)
            _named.setdefault(cls.kind, {})[name] = cls

    @classmethod
    def names(cls) -> list[str]:
        """The names by which parts of this kind can be given."""
        return list(_named[cls.kind])

    @classmethod
    def resolve(cls, part: Any) -> Self:
        """The part itself, or the one of that name with its default options."""
        if isinstance(part, str) and part in _named[cls.kind]:
            part = _named[cls.kind][part]
        if isinstance(part, type) and issubclass(part, cls):
            part = part()
        if not isinstance(part, cls):
            raise InputError(f"{cls.kind} is {part!r}; choose one of {', '.join(cls.names())}")
        try:
            hash(part)
        except TypeError as error:
            raise InputError(
                f"the options of {part.name} must be numbers, text or tuples ({error})"
            ) from error
        return part

    def _check_counts(self, **minimum: int) -> None:
        for option, least in minimum.items():
            if (value := getattr(self, option)) is not None:
                object.__setattr__(self, option, as_count(value, f"{self.name}: {option}", least))

    def _check(self, holds: bool, requirement: str) -> None:
        if not holds:
            raise InputError(f"{self.name}: {requirement}; got {self!r}")
