"""Settings are dataclasses whose fields carry their own limits. They are Hydra's schema too."""

import dataclasses
import difflib
import math
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_type_hints

from lungseg.errors import SettingError

S = TypeVar("S", bound="Settings")


def setting(default: Any, low: float = -math.inf, high: float = math.inf, choices: Sequence[Any] = ()) -> Any:
    """A dataclass field that must lie from `low` to `high`, or be one of `choices`."""
    return dataclasses.field(default=default, metadata={"low": low, "high": high, "choices": choices})


@dataclasses.dataclass
class Settings:
    """Checks the type and limits of every field on construction."""

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for field in dataclasses.fields(self):
            _check(field.name, getattr(self, field.name), hints[field.name], field.metadata)

    def changed(self: S, changes: Mapping[str, Any]) -> S:
        """A copy with `changes`, whose keys may be dotted (`left.balloon`) or hold nested mappings."""
        names = [field.name for field in dataclasses.fields(self)]
        values: dict[str, Any] = {}
        for key, value in changes.items():
            name, _, rest = key.partition(".")
            current = values.get(name, getattr(self, name)) if name in names else None
            if name not in names or (rest and not isinstance(current, Settings)):
                close = difflib.get_close_matches(name, names, n=1)
                remedy = f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"
                raise SettingError(f"{key} is not a setting; {remedy}")
            if isinstance(current, Settings) and (rest or isinstance(value, Mapping)):
                try:
                    value = current.changed({rest: value} if rest else value)
                except SettingError as error:
                    raise SettingError(f"{name}.{error}") from None
            values[name] = value
        return dataclasses.replace(self, **values)


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _check(name: str, value: Any, hint: Any, limits: Mapping[str, Any]) -> None:
    kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    kinds = tuple(getattr(kind, "__origin__", kind) for kind in kinds)
    if Any in kinds or (value is None and NoneType in kinds):
        return
    fits = isinstance(value, (*kinds, int) if float in kinds else kinds)
    if not fits or (isinstance(value, bool) and bool not in kinds):
        raise SettingError(f"{name} must be of type {kinds[0].__name__}, not {value!r}")
    if limits.get("choices") and value not in limits["choices"]:
        raise SettingError(f"{name} must be one of {', '.join(map(str, limits['choices']))}, not {value!r}")
    low, high = limits.get("low", -math.inf), limits.get("high", math.inf)
    if isinstance(value, int | float) and not (math.isfinite(value) and low <= value <= high):
        raise SettingError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
