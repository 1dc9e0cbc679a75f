"""One scan of a cohort on its way from the reader to the writer: which of its masks are kept, and which are made."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from lungseg.cohort.history import History, Receipt
from lungseg.cohort.kept import Record, kept_record, kept_result
from lungseg.cohort.members import Member
from lungseg.cohort.migration import adopt_masks
from lungseg.cohort.receipts import RECEIPT
from lungseg.errors import ScanError
from lungseg.geometry import Scan
from lungseg.io.files import write_json
from lungseg.io.identity import digest, scan_ids, voxel_ids
from lungseg.io.masks import check_format
from lungseg.io.meshes import STL
from lungseg.io.names import frame_paths, report_path
from lungseg.io.outputs import Outputs, Writer, checksum
from lungseg.io.scans import read_frames
from lungseg.measure.thresholds import Thresholds
from lungseg.measuring import with_breathing
from lungseg.report.views import save_views
from lungseg.segmentation import Segmentation


@dataclass
class Job:
    """Call `read`, `segment` and `write` in turn. After `read`, it has no frames if there is nothing to do.

    Attributes:
        key: The hash of the settings and of the source's files.
        options: The keywords of `read_frames`.
        is_earlier: The scan belongs to an earlier command, so its masks may be measured again but are never made.
        kept: The masks that are measured as they are, by name, each with its last report.
        checksums: Those of the kept masks, from before they were read.
        is_other_scan: The mask's name is that of another scan.
    """

    member: Member
    history: History
    outputs: Outputs
    key: str
    options: dict[str, Any]
    labels: str
    thresholds: Thresholds
    is_earlier: bool = False
    frames: list[Scan] = field(default_factory=list)
    kept: dict[str, Record] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    results: list[Segmentation] = field(default_factory=list)
    is_other_scan: bool = False
    error: Exception | None = None

    @property
    def outcome(self) -> Exception | str:
        if self.member.listed and self.member.listed.skipped:
            return "Skipped"
        made = "Done" if len(self.kept) < len(self.frames) else "Kept and measured"
        return self.error or (made if self.frames else "Unchanged")

    @property
    def has_edits(self) -> bool:
        return any(self.history.is_edited(name, self._receipt) for name in self._receipt["masks"])

    @cached_property
    def is_measured(self) -> bool:
        """Whether the receipt's figures are those of the masks as they are now, with these thresholds."""
        if self._receipt.get("thresholds") != digest(asdict(self.thresholds)):
            return False
        for frame, (name, sha256) in enumerate(self._receipt["masks"].items(), 1):
            mask = self.history.folder / name
            files = (mask, report_path(mask, ".json"), self.history.receipts.views(self.member.mask, frame))
            if not all(map(Path.is_file, files)) or checksum(mask) != sha256:
                return False
        return bool(self._records)

    def read(self, sources: Collection[Path]) -> None:
        """Read the scan unless it is finished, and refuse it if its files would replace any that must be kept.

        `sources` are the resolved paths of all the cohort's scans.
        """
        member, receipt = self.member, self._receipt
        is_known = receipt.get("key") == self.key and receipt["member"]["source"] == str(member.source)
        if is_known and self.is_measured and all(map(self._keeps, receipt["kept"])):
            return
        series = member.listed.series if member.listed else None
        frames = read_frames(member.source, **self.options | {"series": series})
        ids = scan_ids(member.source, frames, series)
        is_same = set(receipt.get("scan_ids", ())).issuperset(voxel_ids(frames))
        if is_same and receipt["options"] == self.options and self.is_measured:
            kept = [name for name in receipt["masks"] if not self._is_current(name)]
            if all(map(self._keeps, kept)):  # the scan has only moved, or its masks are the user's
                facts = {"key": self.key, "member": member.plain, "scan_ids": ids, "kept": kept}
                self.history.receipts.store(member.mask, RECEIPT, receipt | facts)
                return

        self.frames, adopted = frames, adopt_masks(self.history.receipts, member, frames, ids)
        self.is_other_scan = bool(receipt) and not adopted and set(ids).isdisjoint(receipt["scan_ids"])
        for frame, name in enumerate(receipt.get("masks", ())):
            if name in self._names and (is_same or name in adopted) and self._keeps(name):
                self.kept[name] = self._records[frame] if self._records else {"labels": receipt["labels"]}
                self.checksums[name] = checksum(self.history.folder / name)
        if self.is_earlier and len(self.kept) < len(frames):
            raise ScanError(f"{member.source}: it is not the scan that was segmented, or some of its masks are gone")
        masks = [self.history.folder / name for name in self._names]
        inputs = {member.source, *(mask.resolve() for mask in masks if mask.resolve() in sources)}
        self.outputs = replace(self.outputs, inputs=inputs, scan_ids=ids, same_scan_only=True)
        for name, mask in zip(self._names, masks):
            check_format(mask, frames[0])
            self.outputs.check(*[mask] * (name not in self.kept), report_path(mask, ".json"))

    def segment(self, segmenter: Callable[[Scan], Segmentation]) -> None:
        results = []
        for name, frame in zip(self._names, self.frames):
            if name in self.kept:
                mask, is_edited = self.history.folder / name, self.history.is_edited(name, self._receipt)
                results.append(kept_result(frame, mask, self.kept[name], is_edited, self.thresholds))
            else:
                results.append(replace(segmenter(frame), thresholds=self.thresholds))
        self.results = with_breathing(results)
        for name, result in zip(self._names, self.results):
            # Made here, so that the writer's thread never runs a method.
            result.mask(self.kept[name]["labels"] if name in self.kept else self.labels)
            if result.beside_lungs:
                result.beside_lungs()

    def write(self) -> None:
        folder, receipts, names = self.history.folder, self.history.receipts, self._names
        earlier, files, records = self._receipt.get("masks", {}), dict[Path, Writer](), []
        for name, result in zip(names, self.results):
            if name in self.kept:
                records.append(kept_record(result, self.kept[name]))
            else:
                records.append(result.record(self.labels))
                files[folder / name] = partial(result.save, labels=self.labels)
            files[report_path(folder / name, ".json")] = partial(write_json, facts=records[-1])
        self.outputs.write(files)
        for frame, (name, result, record) in enumerate(zip(names, self.results, records), 1):
            views = receipts.views(self.member.mask, frame)
            if self.checksums.get(name, "") != earlier.get(name) or not views.is_file():
                save_views(views, result.scan, *result.mask(record["labels"]), result.concerns)
        for name in earlier.keys() - set(names):  # the scan has fewer frames now
            for path in (folder / name, report_path(folder / name, ".json")):
                if not self.outputs.reason_to_keep(path):
                    path.unlink(missing_ok=True)
        receipt = {
            "key": self.key,
            "member": self.member.plain,
            "options": self.options,
            "labels": records[0]["labels"],
            "thresholds": digest(asdict(self.thresholds)),
            "scan_ids": self.outputs.scan_ids,
            "masks": {name: self.checksums.get(name) or checksum(folder / name) for name in names},
            # The masks that are not what this key's settings make. Each stays only while it is the user's.
            "kept": [name for name in self.kept if not self._is_current(name)],
            "records_key": receipts.store_records(self.member.mask, records),
        }
        receipts.store(self.member.mask, RECEIPT, receipt)

    @cached_property
    def _receipt(self) -> Receipt:
        return self.history.receipt(self.member)

    @cached_property
    def _records(self) -> list[Record]:
        return self.history.records(self.member, self._receipt)

    @property
    def _names(self) -> list[str]:
        return [name.as_posix() for name in frame_paths(self.member.mask, len(self.frames))]

    def _keeps(self, name: str) -> bool:
        """Whether one of the receipt's masks stays as it is, if it belongs to this scan."""
        if self.is_earlier:
            return (self.history.folder / name).is_file()
        if self._is_current(name):
            return not name.endswith(STL)  # a mesh cannot be read back to be measured, so the same one is made again
        return not self.outputs.overwrite and self.history.is_users(name, self._receipt)

    def _is_current(self, name: str) -> bool:
        """Whether a mask is what this command would make, so that it would be segmented again for nothing."""
        mask, receipt = self.history.folder / name, self._receipt
        if receipt["key"] != self.key or name in receipt["kept"] or not self._records:
            return False
        return mask.is_file() and checksum(mask) == receipt["masks"][name]
