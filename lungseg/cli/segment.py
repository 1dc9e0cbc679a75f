"""`lungseg segment`. Nothing here imports torch until the scan is being read."""

import ast
import gc
import sys
import traceback
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from lungseg.errors import LungsegError, OutputError, SettingError
from lungseg.io.files import ITK, NIFTI, PAIRS, split_name
from lungseg.io.identity import scan_ids
from lungseg.io.masks import check_format
from lungseg.io.names import frame_paths, report_path
from lungseg.io.outputs import Outputs, Writer, check_output
from lungseg.io.scans import read_frames
from lungseg.io.volume import FORMAT_LIBRARIES
from lungseg.measure.thresholds import Thresholds
from lungseg.measuring import with_breathing
from lungseg.report.tables import printable
from lungseg.report.text import breathing_line, describe
from lungseg.segmentation import REPORT_FORMATS, Segmentation

if TYPE_CHECKING:
    from lungseg.segmenter import Segmenter

# The reader is imported before its thread starts: two threads that import one package can deadlock.
_READERS = dict.fromkeys((*NIFTI, *PAIRS), "lungseg.io.nifti") | dict.fromkeys(ITK, "lungseg.io.itk")


@contextmanager
def _lasting_filters() -> Iterator[None]:
    """Warning filters for the whole command. Threads that each set and restore their own can undo one another's."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=FORMAT_LIBRARIES)
        warnings.filterwarnings("ignore", "Warning only once for all operators")  # torch hides it as it loads
        yield


@_lasting_filters()
def run(args: Namespace) -> int:
    options, thresholds = reading_options(args), parse_thresholds(args.threshold)
    settings, labels, paths = parse_settings(args.set), args.labels or "lungs", [Path(each) for each in args.output]
    lobe_settings = {
        key.removeprefix("lobes."): settings.pop(key) for key in list(settings) if key.startswith("lobes.")
    }
    if (lobe_settings or args.lobe_weights) and labels != "lobes":
        raise SettingError("--lobe-weights and --set lobes.NAME are for lobes; add --labels lobes")
    lobe_options = {"lobe_weights": args.lobe_weights, "lobe_settings": lobe_settings}

    def load() -> "Segmenter":
        # The garbage collector would scan torch's objects repeatedly as they load, and again at exit.
        gc.disable()
        from lungseg.segmenter import Segmenter

        gc.freeze()
        gc.enable()
        return Segmenter(args.method, args.weights, args.device, settings, args.network, **lobe_options)

    folders = [Path(text) for text in args.output if is_folder(text)]
    if not folders:
        if len(args.scans) > 1 or args.format:
            raise OutputError(f"{paths[0]}: several scans, and --format, need a folder; end its name with a slash")
        segment_one(args.scans[0], paths, load, options, labels, args.overwrite, args.animation, thresholds=thresholds)
        return 0
    if folders != paths:
        raise OutputError(f"{folders[0]} is a cohort's folder, but another -o is a mask; give masks or folders")
    if args.animation:
        raise SettingError("--animation is for one scan; give -o the name of a mask")
    cohort = partial(
        segment_cohort, labels=labels, overwrite=args.overwrite, tracebacks=args.traceback, thresholds=thresholds
    )
    segmenter = load()
    return max(cohort(args.scans, folder, segmenter, options, args.format or ".nii.gz") for folder in folders)


def is_folder(output: str) -> bool:
    return output.endswith("/") or Path(output).is_dir() or not Path(output).suffix


def reading_options(args: Namespace) -> dict[str, Any]:
    """The keywords of `read_frames`."""
    return {name: getattr(args, name) for name in ("modality", "series", "orientation")} | {"spacing_mm": args.spacing}


def parse_thresholds(pairs: Sequence[str]) -> Thresholds:
    return Thresholds().changed(parse_settings(pairs, "--threshold", "peel_mm=20"))


def parse_settings(pairs: Sequence[str], option: str = "--set", example: str = "motion.steps=50") -> dict[str, Any]:
    """KEY=VALUE pairs, with values spelt as in Hydra or Python."""
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise SettingError(f"{option} needs KEY=VALUE, such as {example}, not {pair!r}")
        if key in settings:
            raise SettingError(f"{option} gives {key} twice; keep one")
        try:
            settings[key] = ast.literal_eval({"true": "True", "false": "False", "null": "None"}.get(text, text))
        except (ValueError, SyntaxError):
            settings[key] = text
    return settings


def segment_one(
    source: Path,
    masks: Sequence[Path],
    load: Callable[[], "Segmenter"],
    options: Mapping[str, Any],
    labels: str = "lungs",
    overwrite: bool = False,
    animation: Path | None = None,
    thresholds: Thresholds | None = None,
) -> list[Segmentation]:
    """Write each of `masks` for each frame, with its record and picture, and describe the result."""
    if animation and animation.suffix.lower() != ".gif":
        raise OutputError(f"{animation}: an animation is a GIF; end the name with .gif")
    for mask in masks:
        check_output(mask, [source])
        check_format(mask)
    import_module(_READERS.get(split_name(source)[1], "lungseg.io.dicom.series"))
    reading = _in_background(lambda: read_frames(source, **options))
    segmenter = load()
    if animation and not segmenter.can_animate:
        raise SettingError(f"the {segmenter.method} method has no --animation; add --method em")
    frames = reading.result()
    for mask in masks:
        check_format(mask, frames[0])
    files_by_frame = [files_of(each) for each in zip(*(frame_paths(mask, len(frames)) for mask in masks))]
    animations = frame_paths(animation, len(frames)) if animation else []
    outputs = Outputs([source], overwrite)
    outputs.check(*(path for files in files_by_frame for path in files), *animations)

    results = with_breathing([replace(segmenter(frame), thresholds=thresholds or Thresholds()) for frame in frames])
    writers: dict[Path, Writer] = {}
    for files, result in zip(files_by_frame, results):
        result.mask(labels)  # a method that lacks these labels is refused before any folder is made
        writers |= dict.fromkeys(files, partial(result.save, labels=labels))
    for path, frame, files in zip(animations, frames, files_by_frame):
        from lungseg.report.animation import save_animation

        writers[path] = partial(save_animation, segmenter.animate(frame))
        files.append(path)
    replace(outputs, scan_ids=scan_ids(source, frames, options.get("series"))).write(writers)
    for files, result in zip(files_by_frame, results):
        print(printable(f"{describe(result.record(labels), result.scan.grid)}\nWrote {', '.join(map(str, files))}"))
    if results[0].breathing:
        print(breathing_line(results[0].breathing))
    return results


def files_of(masks: Sequence[Path]) -> list[Path]:
    """Masks, and then their records and pictures. Masks that differ only in format share those."""
    return list(dict.fromkeys([*masks, *(report_path(mask, suffix) for mask in masks for suffix in REPORT_FORMATS)]))


@_lasting_filters()
def segment_cohort(
    inputs: Sequence[Path],
    folder: Path,
    segmenter: "Segmenter",
    options: Mapping[str, Any],
    extension: str,
    shard: int = 0,
    shards: int = 1,
    *,
    labels: str = "lungs",
    overwrite: bool = False,
    option: str = "--overwrite",
    tracebacks: bool = False,
    thresholds: Thresholds | None = None,
) -> int:
    """Run one shard with a progress bar; 1 if any of its scans failed.

    `option` is how the user asks for `overwrite`. Without `tracebacks`, only a bug's traceback is shown.
    """
    from tqdm import tqdm

    from lungseg.cohort import Cohort, Member, explained, plan
    from lungseg.report.page import tally

    outputs = Outputs(overwrite=overwrite, option=option)
    cohort = Cohort(plan(inputs, extension), folder, segmenter, options, labels, outputs, thresholds)
    failed, sources = False, set[Path]()
    with tqdm(total=len(cohort.members[shard::shards]), unit="scan", disable=None) as bar:

        def done(member: Member, outcome: Exception | str) -> None:
            nonlocal failed
            sources.add(member.source)  # a DICOM folder may hold several scans
            bar.update(min(len(sources), bar.total) - bar.n)  # scans of earlier commands come last
            if isinstance(outcome, Exception):
                failed = True
                if tracebacks or not isinstance(outcome, LungsegError | OSError | MemoryError):
                    bar.write(printable("".join(traceback.format_exception(outcome))), sys.stderr)
                bar.write(printable(f"Failed: {explained(member, outcome)}"), sys.stderr)
            elif bar.disable:  # a log file gets lines instead of a bar
                print(printable(f"{outcome}: {member.name} {member.part}".rstrip()), file=sys.stderr)

        rows = cohort.run(shard, shards, done)
    summary, counts = cohort.summary, ", ".join(f"{count} {status}" for status, count in tally(rows).items())
    if summary.other_files:
        print(printable(f"Files that are not scans: {len(summary.other_files)}. See {summary.skipped}"))
    for note in summary.notes:
        print(printable(note))
    if verdicts := Counter(row["review"] for row in rows if row["review"]):
        print(f"Reviewed: {', '.join(f'{count} {verdict}' for verdict, count in sorted(verdicts.items()))}.")
    print(printable(f"{counts}. See {summary.table}, {summary.regions} and {summary.page}"))
    return int(failed)


def _in_background[T](work: Callable[[], T]) -> Future[T]:
    """On a daemon thread, so that an error elsewhere ends the program at once."""
    future: Future[T] = Future()

    def attempt() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    Thread(target=attempt, daemon=True).start()
    return future
