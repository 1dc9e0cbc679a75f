"""The figures as a report holds them, and a report as rows of tables."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from lungseg.labels import CHEST, LOBES, LUNGS, PNEUMOTHORAX
from lungseg.measure.lungs import BOTH, PARENCHYMA, Measurer, volumes_ml

Record = Mapping[str, Any]
Row = dict[str, Any]


def report_figures(measurer: Measurer, chest: np.ndarray | str, lobes: np.ndarray | None = None) -> dict[str, Any]:
    """The keys of a report that come from measuring. `chest` is a mask, or a sentence on why there is none."""
    groups = [measurer.lungs, measurer.zones, *([] if lobes is None else [measurer.structures(lobes, LOBES)])]
    lungs, zones, *parts = ({key: dict(each) for key, each in group.regions.items()} for group in groups)
    protocol, reasons = map(dict, measurer.protocol)
    beside_lungs = [label.key for label in CHEST if not label.lung]
    if isinstance(chest, str):
        volumes: Mapping[str, float | None] = dict.fromkeys(beside_lungs)
        reasons |= {f"{key}_volume_ml": chest for key in beside_lungs}
    else:
        volumes = volumes_ml(chest, measurer.scan, (label for label in CHEST if not label.lung))
        if measurer.scan.modality != "ct" and not volumes[free_air := CHEST[PNEUMOTHORAX].key]:
            volumes = {**volumes, free_air: None}
            reasons[f"{free_air}_volume_ml"] = "MR does not tell free air from lung."
    thresholds = asdict(measurer.thresholds)
    return {
        LUNGS.name: {lung.key: lungs[lung.key] for lung in LUNGS},
        BOTH: lungs[BOTH],
        "zones": zones,
        **dict(zip([LOBES.name], parts)),
        CHEST.name: {key: {"volume_ml": volumes[key]} for key in beside_lungs},
        "protocol": protocol,
        "thresholds": {name: list(each) if isinstance(each, tuple) else each for name, each in thresholds.items()},
        "notes": list(dict.fromkeys(note for group in groups for note in group.notes)),
        "reasons": reasons,
    }


def scan_row(record: Record) -> Row:
    """One row for the scan, with a column for each figure of each lung, of both and of each lobe."""
    regions = record[LUNGS.name] | {BOTH: record.get(BOTH, {})} | record.get(LOBES.name, {})
    return {
        "status": record["status"],
        "modality": record["modality"],
        **{name: value for name, value in _columns(regions).items() if PARENCHYMA not in name},
        **_columns(record.get("fissures", {})),
        **_scan_columns(record),
        **{name: " ".join(record.get(name, ())) for name in ("concerns", "decisions", "notes")},
        "reasons": _grouped(record.get("reasons", {})),
        **{name: record.get(name) for name in ("labels", "method", "model", "version", "device")},
    }


def region_rows(record: Record) -> list[Row]:
    """One row for each region, with what holds for the whole scan repeated."""
    regions = {"lung": record[LUNGS.name] | ({BOTH: record[BOTH]} if BOTH in record else {})}
    regions |= {"zone": record.get("zones", {}), "lobe": record.get(LOBES.name, {})}
    sides, shared = [lung.key for lung in LUNGS], _scan_columns(record)
    shared |= {"notes": " ".join(record.get("notes", ())), "reasons": _grouped(record.get("reasons", {}))}
    shared |= {name: record[name] for name in ("modality", "method", "model")}
    return [
        {"status": record["status"], "region": key, "kind": kind}
        | {"side": next((side for side in sides if key.startswith(side)), BOTH)}
        | figures
        | shared
        for kind, group in regions.items()
        for key, figures in group.items()
    ]


def _scan_columns(record: Record) -> Row:
    tidal_ml = record.get("breathing", {}).get("tidal_volume_ml", {})
    return {
        **_columns(record.get(CHEST.name, {})),
        **{f"{key}_tidal_volume_ml": volume_ml for key, volume_ml in tidal_ml.items()},
        **record.get("protocol", {}),
    }


def _columns(regions: Mapping[str, Mapping[str, Any]]) -> Row:
    return {f"{key}_{name}": value for key, figures in regions.items() for name, value in figures.items()}


def _grouped(reasons: Mapping[str, str]) -> str:
    """Each reason once, after the names of the figures that it is about."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return " ".join(f"{', '.join(each)}: {reason}" for reason, each in names.items())
