"""The default em method on whole scans."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from torch.utils._python_dispatch import TorchDispatchMode

from lungseg import Segmenter, read_scan
from lungseg.contours.raster import rasterise
from lungseg.errors import ScanError, SettingError
from lungseg.io.labels import read_label, read_region
from lungseg.methods.em.method import PRESETS, Em, EmSettings
from lungseg.metrics import dice
from lungseg.ops import memory
from lungseg.phantom import thorax
from lungseg.report.animation import COLOURS, save_animation
from lungseg.stack import Stack, orient

PAPER = EmSettings().changed(PRESETS["silveira2006"])


@pytest.fixture(scope="module")
def chest():
    phantom = thorax((128, 128, 48), touching=True, seed=1)
    return Stack.of(phantom.scan), orient(phantom.labels, phantom.scan.grid, "axial", "cpu")


def labels_of(stack, settings=None):
    contours = Em(settings).segment(stack).lungs
    return rasterise(contours, stack.voxels.shape, stack.spacing_mm[1:])


def worst(mask, truth):
    """The lower Dice of the lungs that either has."""
    pairs = [(mask == side, truth == side) for side in (1, 2)]
    return min(2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs if a.any() or b.any())


@pytest.mark.parametrize(
    ("shape", "spacing_mm"), [((96, 96, 40), None), ((48, 48, 24), None), ((300, 220, 24), (1.1, 1.2, 0.7))]
)
def test_any_resolution_gives_the_lungs_and_nothing_far_from_them(shape, spacing_mm):
    phantom = thorax(shape, spacing_mm, seed=3)
    result = Segmenter("em", device="cpu")(phantom.scan)
    assert min(dice(result.labels, phantom.labels).values()) > 0.98
    assert not result.labels[~ndimage.binary_dilation(phantom.labels, iterations=4)].any()


def test_the_contours_improve_on_their_start_to_a_fraction_of_a_voxel():
    phantom = thorax((160, 160, 16), (2.0, 2.0, 2.0))

    def error_mm(settings):
        outlines = Segmenter("em", device="cpu", settings=settings)(phantom.scan).contours
        return np.median(np.abs(np.concatenate([phantom.distance_mm(o.points_mm, o.label) for o in outlines])))

    assert error_mm({}) < min(0.15, error_mm({"motion.steps": 0}) / 2)


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_touching_lungs_are_kept_apart_in_any_plane(plane):
    phantom = thorax((96, 96, 64), touching=True)
    result = Segmenter("em", device="cpu", settings={"plane": plane})(phantom.scan)
    assert min(dice(result.labels, phantom.labels).values()) > 0.975


@pytest.mark.parametrize(
    "part",
    [np.s_[:18], np.s_[34:], np.s_[24:25], np.s_[:, 42:88, 26:102], np.s_[..., :56], np.s_[..., 72:]],
    ids=["bases", "apices", "one slice", "tight field", "right half", "left half"],
)
def test_part_of_a_chest(chest, part):
    stack, truth = chest
    assert worst(labels_of(replace(stack, voxels=stack.voxels[part])), truth[part]) > 0.96


def test_a_round_field_that_cuts_the_lungs(chest):
    stack, truth = chest
    padding = torch.hypot(torch.arange(128.0)[:, None] - 64, torch.arange(128.0) - 64) > 38
    mask = labels_of(replace(stack, voxels=stack.voxels.masked_fill(padding, -2048)))
    assert worst(mask, truth * ~padding) > 0.95


@pytest.mark.parametrize("lungs", [(1,), (2,), ()])
def test_a_missing_lung_stays_empty(lungs):
    phantom = thorax((80, 80, 32), lungs=lungs)
    mask = Segmenter("em", device="cpu")(phantom.scan).labels
    assert set(np.unique(mask)) == {0, *lungs}
    assert not lungs or worst(mask, phantom.labels) > 0.98


def test_the_dome_is_a_hole_but_a_mass_is_not():
    z, y, x = torch.meshgrid(*(torch.arange(size) * 3.0 for size in (50, 80, 120)), indexing="ij")
    right, left = (torch.hypot((y - 120) / 80, (x - column) / 60) < 1 for column in (105, 255))
    dome = (z / 50) ** 2 + ((y - 120) / 50) ** 2 + ((x - 105) / 40) ** 2 < 1
    mass = (z - 80) ** 2 + (y - 120) ** 2 + (x - 255) ** 2 < 25**2
    body = torch.hypot((y - 120) / 110, (x - 180) / 170) < 1
    hu = torch.where((right | left) & ~dome & ~mass, -850.0, torch.where(body, 30.0, -1000.0))
    stack = Stack(hu, (3.0, 3.0, 3.0), "ct")
    contours = Em().segment(stack).lungs
    assert set(contours.labels[contours.areas() < 0].tolist()) == {1}
    assert worst(labels_of(stack), (right & ~dome) + 2 * left) > 0.99


def test_neither_chunks_nor_the_default_device_change_the_answer(chest, monkeypatch):
    stack = replace(chest[0], voxels=chest[0].voxels[20:23])
    for settings in (EmSettings(), PAPER):
        whole = labels_of(stack, settings)
        with monkeypatch.context() as patch, torch.device("meta"):
            patch.setattr(memory, "CPU_CHUNK", 1)
            pieces = labels_of(stack, settings)
        assert worst(pieces, whole) > 0.997


both_presets = pytest.mark.parametrize(
    ("slices", "settings"),
    [(slice(None), EmSettings()), (slice(22, 24), PAPER.changed({"stroke_mm": 30.0}))],
    ids=["default", "paper"],
)


class OtherRounding(TorchDispatchMode):
    """Changes the last bit of matrix products, as another device's order of summing does."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if operation.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.bmm):
            result *= 1 + 1e-7 * torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
        return result


@both_presets
def test_rounding_does_not_change_the_mask(chest, slices, settings):
    scan = chest[0].within([slices])
    with OtherRounding():
        rounded = labels_of(scan, settings)
    assert worst(rounded, labels_of(scan, settings)) > 0.995


@pytest.mark.cuda
@both_presets
def test_cuda_agrees_with_the_cpu(chest, slices, settings):
    scan = chest[0].within([slices])
    on_gpu = labels_of(replace(scan, voxels=scan.voxels.cuda()), settings)
    assert worst(on_gpu.cpu(), labels_of(scan, settings)) > 0.99


@given(st.integers(0, 10_000), st.tuples(*[st.integers(1, 20)] * 3), st.floats(0.2, 9), st.booleans())
def test_nonsense_gives_finite_contours(seed, shape, spacing_mm, paper):
    rng = np.random.default_rng(seed)
    hu = ndimage.gaussian_filter(rng.normal(0, rng.choice([0, 3000]), shape), 1) + rng.uniform(-1100, 100)
    stack = Stack(torch.tensor(hu).short(), (spacing_mm,) * 3, "ct")
    settings = PAPER.changed({"motion.steps": 4}) if paper else EmSettings()
    assert Em(settings).segment(stack).lungs.points.isfinite().all()


def test_progress_sees_the_slices_where_they_lie(chest):
    seen = set()
    found = Em().segment(chest[0], lambda step, contours: seen.update(contours.slices.tolist()))
    assert seen >= set(found.lungs.slices.tolist())


def test_the_animation_shows_each_step_and_each_model(chest, tmp_path):
    frames = Em().animate(chest[0])
    assert [frame.step for frame in frames] == [0, 1, 2, 3]
    save_animation(frames, tmp_path / "moving.gif")
    with Image.open(tmp_path / "moving.gif") as gif:
        assert gif.n_frames == 4
        pixels = np.asarray(gif.convert("RGB"), int)
    assert all((np.abs(pixels - colour).max(-1) < 12).sum() > 20 for colour in COLOURS[:3])
    save_animation(Em().animate(chest[0], 0), tmp_path / "no lung.gif")


def test_refusals(chest):
    stack = chest[0]
    with pytest.raises(ScanError, match="needs CT"):
        Em().segment(replace(stack, modality="mr"))
    with pytest.raises(ScanError, match="sagittal"):
        Em().segment(replace(stack, voxels=stack.voxels[:1], plane="sagittal"))
    with pytest.raises(SettingError, match="0 to 47"):
        Em().animate(stack, 48)
    for changes in ({"extra_circles_mm": [[1, 2]]}, {"hough.largest_radius_mm": 5}, {"forces.sigma_mm": 0}):
        with pytest.raises(SettingError, match=next(iter(changes))):
            EmSettings().changed(changes)


def test_real_scans(scans):
    scores = []
    for case in sorted((scans / "check" / "ct").iterdir()):
        scan = read_scan(next(path for path in (case / "image.nii.gz", case / "dicom.zip") if path.exists()))
        tumour = read_region(case / "tumour.nii.gz", scan.grid) if (case / "tumour.nii.gz").exists() else None
        label = read_label(case / "label.nii.gz", scan.grid)
        scores += dice(Segmenter("em", device="cpu")(scan).labels, label, tumour).values()
    assert np.mean(scores) > 0.975
    assert min(scores) > 0.93
    assert not Segmenter("em", device="cpu")(scans / "look/sts_001_nolung/image.nii.gz").labels.any()
