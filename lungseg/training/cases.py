"""Labelled cases: found, split by person, and read."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lungseg.cohort.cases import is_cohort, reviewed_cases
from lungseg.errors import LabelError, SettingError
from lungseg.geometry import Grid, Scan
from lungseg.io.cases import Case, find_cases, has_labels, read_truth, with_subjects
from lungseg.io.outputs import checksum
from lungseg.labels import LABEL_SETS, LUNGS, SIDES, LabelSet
from lungseg.stack import Stack, orient
from lungseg.training.config import DataConfig


class Labelled:
    """A scan in memory, and on its grid the labels and the voxels that are neither trained on nor scored.

    Not a dataclass, which Lightning would take apart to cast and move as a batch.
    """

    def __init__(
        self,
        scan: Scan,
        labels: np.ndarray,
        ignore: np.ndarray | None = None,
        name: str = "",
        notes: Sequence[str] = (),
    ) -> None:
        self.scan, self.labels, self.name, self.notes = scan, labels, name or scan.name, list(notes)
        self.ignore = np.zeros_like(labels, dtype=bool) if ignore is None else ignore.astype(bool, copy=False)

    def sliced(self, plane: str, device: torch.device | str = "cpu") -> tuple[Stack, list[Stack]]:
        """The scan as a stack, and beside it a stack of 0 and 1 for each lung."""
        stack = Stack.of(self.scan, plane, device)
        labels = orient(self.labels, self.scan.grid, stack.plane, device)
        return stack, [replace(stack, voxels=labels == side) for side in SIDES]

    def ignored(self, stack: Stack) -> Stack:
        """`ignore` as a stack of 0 and 1 beside `stack`."""
        return replace(
            stack, voxels=orient(self.ignore.view("uint8"), self.scan.grid, stack.plane, stack.voxels.device)
        )

    def packed(self) -> dict[str, Any]:
        """As tensors and plain values."""
        arrays = {
            "voxels": self.scan.voxels,
            "affine": self.scan.grid.affine,
            "labels": self.labels,
            "ignore": self.ignore,
        }
        facts = {"modality": self.scan.modality, "scan": self.scan.name, "name": self.name} | {
            "windowed": self.scan.windowed
        }
        return facts | {key: torch.from_numpy(array.copy(order="K")) for key, array in arrays.items()}

    @classmethod
    def unpacked(cls, item: dict[str, Any]) -> "Labelled":
        grid = Grid(item["voxels"].shape, item["affine"].numpy())
        scan = Scan(item["voxels"].numpy(), grid, item["modality"], item["scan"], windowed=item.get("windowed", False))
        return cls(scan, item["labels"].numpy(), item["ignore"].numpy(), item["name"])


def read_case(case: Case, label_map: dict[Any, int] | None = None, labels: LabelSet = LUNGS) -> Labelled:
    scan = case.scan()
    truth = read_truth(case, scan, labels=labels, label_map=label_map, option="data.label_map")
    return Labelled(scan, truth.mask, truth.ignore, case.name, truth.notes)


def contents_digest(case: Case) -> str:
    """Changes when the bytes of any of the case's files do, and not when the files are moved or touched."""
    reading = repr((case.reading, case.frame, case.label_map)) if case.reading else ""
    return hashlib.sha256(("".join(map(checksum, case.files())) + reading).encode()).hexdigest()


def labelled_cases(data: DataConfig) -> list[Case]:
    if not data.root:
        raise SettingError("data.root is not set; give data.root=DIR, a folder of labelled cases")
    subjects = Path(data.subjects) if data.subjects else None
    labels = LABEL_SETS[data.label_set]
    if is_cohort(root := Path(data.root)) and not data.labels and not has_labels(root, labels):
        return with_subjects(reviewed_cases(root, labels), root, subjects)
    cases = find_cases(Path(data.root), subjects, need_labels=not data.labels, labels=labels)
    if data.labels:
        cases = [replace(case, label=case.label or Path(data.labels, f"{case.name}.nii.gz")) for case in cases]
    for case in cases:
        if not (case.label and case.label.exists()):
            raise LabelError(f"{case.label}: there is no such label; check data.labels")
    return cases


def splits(cases: Sequence[Case], data: DataConfig) -> list[tuple[list[Case], list[Case]]]:
    """The training and validation cases of each fold. Nobody is on both sides."""
    people = sorted({case.subject for case in cases})
    if unknown := sorted(set(map(str, data.validation or ())) - set(people)):
        raise SettingError(f"data.validation names {', '.join(unknown)}; the people are {', '.join(people)}")
    random.Random(data.split_seed or 0).shuffle(people)
    if data.folds > 1:
        held = [people[fold :: data.folds] for fold in range(min(data.folds, len(people)))]
    elif data.validation:
        held = [list(map(str, data.validation))]
    else:
        # A model scores perfectly on its own masks, so only corrected ones can show a gain. A lone one is trained on.
        corrected = {case.subject for case in cases if not case.self_labelled}
        others = [person for person in people if (person in corrected) == (len(corrected) > 1)] or people
        held = [others[: max(1, round(data.validation_share * len(others))) if data.validation_share else 0]]
    if any(set(out) == set(people) for out in held):
        raise SettingError(
            f"{data.root}: validation leaves nobody to train on; add cases, or set data.validation_share=0"
        )
    return [([c for c in cases if c.subject not in out], [c for c in cases if c.subject in out]) for out in held]
