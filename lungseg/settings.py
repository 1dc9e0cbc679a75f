"""Settings are dataclasses whose fields carry their own defaults and limits."""

import dataclasses
import difflib
import math
import pkgutil
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Self, get_args, get_type_hints

from lungseg.errors import SettingError


def setting(default: Any, low: float = -math.inf, high: float = math.inf, choices: Sequence[Any] = ()) -> Any:
    """A dataclass field that must lie from `low` to `high`, or be one of `choices`."""
    return dataclasses.field(default=default, metadata={"low": low, "high": high, "choices": choices})


@dataclasses.dataclass
class Settings:
    """Checks the type and limits of every field on construction."""

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for field in dataclasses.fields(self):
            check_setting(field.name, getattr(self, field.name), hints[field.name], **field.metadata)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with `changes`, whose keys may be dotted (`left.balloon`) or hold nested mappings."""
        names = [field.name for field in dataclasses.fields(self)]
        values: dict[str, Any] = {}
        for key, value in changes.items():
            name, _, rest = str(key).partition(".")
            current: Any = values.get(name, getattr(self, name)) if name in names else None
            nests = hasattr(current, "changed")
            if name not in names or (rest and not nests):
                raise unknown_setting(str(key), names)
            if nests and (rest or isinstance(value, Mapping)):
                try:
                    value = current.changed({rest: value} if rest else value)
                except SettingError as error:
                    raise within(name, error) from None
            values[name] = value
        return dataclasses.replace(self, **values)


def unknown_setting(key: str, names: Collection[str]) -> SettingError:
    """The error for a `key` that is none of `names`, with the nearest of them."""
    close = difflib.get_close_matches(key.partition(".")[0], names, n=1)
    remedy = f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}" if names else "leave it out"
    return SettingError(f"{key} is not a setting; {remedy}")


def within(section: str, error: SettingError) -> SettingError:
    """`error`, which begins with a setting's name, with that name and any suggested one put in their `section`."""
    return SettingError(f"{section}.{error}".replace("did you mean ", f"did you mean {section}."))


def flattened(values: Mapping[str, Any], prefix: str = "", whole: Collection[str] = ()) -> dict[str, Any]:
    """Nested settings under dotted names. Those named in `whole` are mappings themselves, and stay so."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= (
            flattened(value, f"{name}.", whole) if isinstance(value, Mapping) and name not in whole else {name: value}
        )
    return flat


def check_setting(
    name: str, value: Any, hint: Any, low: float = -math.inf, high: float = math.inf, choices: Sequence[Any] = ()
) -> None:
    """Refuse a value that is not of the type `hint`, or is outside its limits."""
    kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    kinds = tuple(getattr(kind, "__origin__", kind) for kind in kinds)
    if Any in kinds or (value is None and NoneType in kinds):
        return
    fits = isinstance(value, (*kinds, int) if float in kinds else kinds)
    if not fits or (isinstance(value, bool) and bool not in kinds):
        raise SettingError(f"{name} must be of type {kinds[0].__name__}, not {value!r}")
    if choices and value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
    if isinstance(value, int | float) and not (math.isfinite(value) and low <= value <= high):
        raise SettingError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def imported(name: Any, key: str) -> Any:
    """The class or function that the user's setting `key` names, such as "my_module.MyClass"; or `name` if it is one.

    Modules in the working folder are found too, as they are by `python -m`.
    """
    if callable(name):
        return name
    try:
        try:
            return pkgutil.resolve_name(str(name))
        except ModuleNotFoundError:
            if str(Path.cwd()) not in sys.path:
                sys.path.append(str(Path.cwd()))
            return pkgutil.resolve_name(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(f"{key} {name} cannot be imported: {error}") from error


def import_path(target: Any) -> str:
    """The inverse of `imported`."""
    return f"{target.__module__}.{target.__qualname__}"
