"""The methods by name, and their settings from what a user gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lungseg.errors import SettingError
from lungseg.methods import auto, em, snake
from lungseg.methods.base import MethodSettings


@dataclass(frozen=True)
class Method:
    Settings: type[MethodSettings]
    PRESETS: Mapping[str, Mapping[str, Any]]


METHODS = {
    "auto": Method(auto.AutoSettings, {}),
    "snake": Method(snake.SnakeSettings, snake.PRESETS),
    "em": Method(em.EmSettings, em.PRESETS),
}


def settings_for(
    method: str, saved: Mapping[str, Any], given: MethodSettings | Mapping[str, Any] | None
) -> MethodSettings:
    """The defaults, under what a model file `saved`, under any "preset" `given`, under the rest of it."""
    kind, presets = METHODS[method].Settings, METHODS[method].PRESETS
    if isinstance(given, kind):
        return given
    if not isinstance(given, Mapping | None):
        raise SettingError(f"the settings of {method} must be a mapping or {kind.__name__}, not {given!r}")
    changes = dict(given or {})
    preset = changes.pop("preset", None)
    if preset is not None and preset not in list(presets):
        raise SettingError(f"preset {preset!r} is not one of {method}'s: {', '.join(presets) or 'it has none'}")
    return kind().changed(saved).changed(presets.get(preset, {})).changed(changes)
