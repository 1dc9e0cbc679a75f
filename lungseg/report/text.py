"""A result as the terminal shows it."""

from collections.abc import Mapping
from typing import Any

from lungseg.geometry import Grid
from lungseg.labels import CHEST, LOBES, LUNGS
from lungseg.report.tables import as_text

# The report has the rest.
_SHOWN = ("volume_ml", "mass_g", "mean_hu", "percent_below_minus_950_hu", "perc15_hu", "whole")


def figure_lines(record: Mapping[str, Any]) -> list[str]:
    """The main figures of the lungs and lobes, and the volumes of the chest's other structures."""
    regions = record[LUNGS.name] | {"both": record["both"]} | record.get(LOBES.name, {})
    names = [name for name in _SHOWN if record["both"][name] is not None]
    lines = [as_text([{"lung": key} | {name: figures[name] for name in names} for key, figures in regions.items()])]
    shares = {key.replace("_", " "): each["completeness"] for key, each in record.get("fissures", {}).items()}
    if seen := [f"{name} {share:.0%}" for name, share in shares.items() if share is not None]:
        lines.append(f"Fissure completeness: {', '.join(seen)}")
    volumes_ml = {key: figures["volume_ml"] for key, figures in record[CHEST.name].items()}
    if known := [f"{key} {ml:.0f} ml" for key, ml in volumes_ml.items() if ml is not None]:
        lines.append(", ".join(known).capitalize())
    return lines


def breathing_line(breathing: Mapping[str, Any]) -> str:
    line = f"Volume by frame: {', '.join(f'{ml:.0f}' for ml in breathing['volume_ml_by_frame']['both'])} ml."
    if breathing["reason"]:
        return f"{line} The tidal change is not measured. {breathing['reason']}"
    frames = f"from frame {breathing['expiration_frame']} to {breathing['inspiration_frame']}"
    return f"{line} Tidal change: {breathing['tidal_volume_ml']['both']:.0f} ml, {frames}."


def describe(record: Mapping[str, Any], grid: Grid) -> str:
    """`record` is that of a `Segmentation`, and `grid` its scan's."""
    shape, spacing = " x ".join(map(str, grid.shape)), " x ".join(f"{mm:.3g}" for mm in grid.spacing_mm)
    model = f" ({record['model']})" if record["model"] else ""
    lines = [f"{record['scan']}: {record['modality'].upper()}, {shape} voxels of {spacing} mm"]
    method = f"Method: {record['method']}{model} on {record['device']}"
    lines.append(f"Mask: {record['mask']}" if "mask" in record else method)
    lines += [f"Note: {decision}" for decision in record["decisions"]]
    lines += ["Result: no lung found"] if record["status"] == "no lung found" else figure_lines(record)
    lines += record["notes"]
    if record["flagged"]:
        lines += ["Quality: FLAGGED; check the picture", *(f"  {concern}" for concern in record["concerns"])]
    elif record["status"] == "ok" and "mask" not in record:  # another's mask gets too few checks to be called good
        lines.append("Quality: ok")
    return "\n".join(lines)
