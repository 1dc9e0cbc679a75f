"""Sorts DICOM files into series, chooses one, and splits it into frames."""

from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lungseg.errors import ScanError
from lungseg.io.dicom.files import Header, Member, open_members, read_header
from lungseg.io.dicom.pixels import read_planes, stored_type
from lungseg.io.dicom.slices import SAME_POSITION_MM, Slice, slices_of
from lungseg.io.dicom.stacking import stack
from lungseg.io.files import IMAGES, split_name
from lungseg.io.intensities import check_modality
from lungseg.io.volume import Volume, check_size, naming

# What tells apart the images at one position, in the order in which frames are sorted.
_FRAME_TAGS = (
    *("TemporalPositionIndex", "TemporalPositionIdentifier", "EchoNumbers", "EffectiveEchoTime", "EchoTime"),
    *("ImageType", "FrameType", "StackID", "AcquisitionNumber", "TriggerTime"),
    "InstanceNumber",
)


def read_dicom(path: Path, series: str | None = None) -> list[Volume]:
    """The frames of one series in a file, folder or zip."""
    with open_members(path) as members:
        headers = [header for member in members if (header := read_header(member))]
        decisions: list[str] = []
        stacks = _stacks(_usable(headers, members), decisions)
        chosen = _choose(stacks, None if series is None else str(series), path, decisions)
        if unused := len(members) - len({one.header for slices in stacks for one in slices}):
            decisions.append(f"{unused} of {len(members)} files are not CT or MR slices and were left out.")
        check_size((*chosen[0].shape, len(chosen)))
        return [stack(frame, decisions) for frame in _frames(chosen, decisions)]


def _usable(headers: list[Header], members: list[Member]) -> list[Header]:
    """The grey images that may be CT or MR; if there are none, an error that says what there is."""
    usable: list[Header] = []
    refusals: list[tuple[bool, int, ScanError]] = []
    for header in headers:
        try:
            check_modality(header.modality)
            if header.offset is not None:
                stored_type(header)
        except ScanError as error:
            refusals.append((not header.is_scan, len(refusals), error))
        else:
            usable += [header] * header.is_scan
    if usable and not all(header.is_scout for header in usable):
        return usable
    if refusals:
        raise min(refusals)[2]
    if usable and usable[0].modality != "CT":
        return usable
    if usable:
        raise ScanError("it is a CT scout, which is an X-ray projection; give the CT slices")
    if headers:
        raise ScanError("it holds DICOM, but no CT or MR slices; give the series of images")
    if images := [member.path.name for member in members if split_name(member.path)[1] in IMAGES]:
        raise ScanError(f"it holds no DICOM series, but image files such as {images[0]}; give one of those")
    raise ScanError("it holds no DICOM, and is not named as NIfTI, Analyze, NRRD or MHA; give one of these formats")


def _stacks(headers: list[Header], decisions: list[str]) -> list[list[Slice]]:
    """Group slices by series and by geometry."""
    sizes = Counter(header.text("SeriesInstanceUID") for header in headers)
    # Copies of a file do not make its series any longer.
    lengths = Counter(uid for uid, _ in {(h.text("SeriesInstanceUID"), h.text("SOPInstanceUID")) for h in headers})
    groups: dict[tuple, list[list[Slice]]] = {}
    for header in headers:
        uid = header.text("SeriesInstanceUID")
        alone = not uid or (lengths[uid] == 1 and sizes[uid] < 4 and header.frame_count == 1)
        name = tuple(map(header.text, ("PatientID", "SeriesNumber", "SeriesDescription"))) if alone else uid
        stacks = groups.setdefault((name, header.modality, header.is_scout), [])
        with naming(header.member.path.name):
            for one in slices_of(header):
                home = next((slices for slices in stacks if one.stacks_with(slices[0])), None)
                if home is None:
                    stacks.append(home := [])
                home.append(one)
    found = [slices for stacks in groups.values() for slices in stacks]
    if any(len({one.header.text("SeriesInstanceUID") for one in slices}) > 1 for slices in found):
        decisions.append("Slices that each had their own series UID were joined by their geometry.")
    return found


def _choose(stacks: list[list[Slice]], series: str | None, path: Path, decisions: list[str]) -> list[Slice]:
    def merit(slices: list[Slice]) -> tuple:
        first = slices[0]
        axial_ct = first.header.modality == "CT" and _plane(first) == "axial"
        own = first.header.member.path.parent == path
        return not first.header.is_scout, first.placed, len(slices) > 4, own, axial_ct, len(slices)

    def is_named(slices: list[Slice]) -> bool:
        return series in (None, *map(slices[0].header.text, ("SeriesInstanceUID", "SeriesNumber")))

    stacks = sorted(stacks, key=merit, reverse=True)
    chosen = next(filter(is_named, stacks), None)
    others = [_title(slices) for slices in stacks if slices is not chosen]
    listed = "; ".join(others[:20]) + (f"; and {len(others) - 20} more" if len(others) > 20 else "")
    if chosen is None:
        raise ScanError(f"it has no series {series}; give --series a UID or number from: {listed}")
    if others:
        decisions.append(f"Chose {_title(chosen)}. --series picks another from: {listed}.")
    return chosen


def _plane(one: Slice) -> str:
    return ("sagittal", "coronal", "axial")[int(np.abs(one.normal).argmax())]


def _title(slices: list[Slice]) -> str:
    header = slices[0].header
    facts = (
        header.text("SeriesDescription"),
        f"{header.modality} scout" if header.is_scout else header.modality,
        f"{len(slices)} {_plane(slices[0])} image{'s' * (len(slices) > 1)}",
        f"UID {header.text('SeriesInstanceUID') or 'missing'}",
    )
    return f"series {header.text('SeriesNumber') or 'without number'} ({', '.join(filter(None, facts))})"


def _frames(slices: list[Slice], decisions: list[str]) -> list[list[Slice]]:
    """Sort along the normal, drop copies, and make a frame of each pass over the same positions."""
    normal = slices[0].normal
    slices = sorted(slices, key=lambda one: one.position @ normal)
    places = [[slices[0]]]
    for below, one in pairwise(slices):
        if (one.position - below.position) @ normal > SAME_POSITION_MM:
            places.append([])
        places[-1].append(one)
    places = [_distinct(place) for place in places]
    if copies := len(slices) - sum(map(len, places)):
        decisions.append(f"Duplicate slices were left out: {copies}.")
    depth, repeated = max(map(len, places)), sum(len(place) > 1 for place in places)
    if 2 * repeated <= len(places):
        if repeated:
            decisions.append(f"Positions with more than one image: {repeated}. The first of each was used.")
        return [[place[0] for place in places]]
    if all(len(place) == depth for place in places):
        return [list(frame) for frame in zip(*places)]
    for tag in _FRAME_TAGS:
        frames: dict[Any, list[Slice]] = {}
        for one in (one for place in places for one in place):
            frames.setdefault(_sortable(one.get(tag)), []).append(one)
        apart = all(len({_sortable(one.get(tag)) for one in place}) == len(place) for place in places)
        if apart and len(frames) == depth:
            return [frames[value] for value in sorted(frames)]
    raise ScanError("its positions repeat unevenly, and no tag tells the frames apart; export one frame")


def _distinct(place: list[Slice]) -> list[Slice]:
    """The images at one position, in frame order, without those that repeat another's tags and pixels."""
    if len(place) == 1:
        return place
    keys = {one: tuple(_sortable(one.get(tag)) for tag in _FRAME_TAGS) for one in place}
    counts, kept = Counter(keys.values()), dict[tuple, Slice]()
    for one in sorted(place, key=lambda one: (keys[one], one.index)):
        pixels = next(read_planes(one.header, [one.index])).tobytes() if counts[keys[one]] > 1 else None
        kept.setdefault((keys[one], pixels), one)
    return list(kept.values())


def _sortable(value: Any) -> tuple[float, str]:
    return (float(value), "") if isinstance(value, int | float) else (0.0, str(value))
