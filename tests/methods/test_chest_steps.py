"""The steps around the chest network, with a stand-in for it whose answer is known."""

import math
import pickle
import re
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from lungseg import Scan, Segmenter
from lungseg.contours.raster import rasterise
from lungseg.labels import AIRWAY, EFFUSION, LEFT, PNEUMOTHORAX, RIGHT
from lungseg.methods.auto.corrections import correct
from lungseg.methods.auto.dense import favour_disease
from lungseg.methods.auto.doubt import judge
from lungseg.methods.auto.estimate import Estimate
from lungseg.methods.auto.fields import place_lungs
from lungseg.methods.auto.lumen import find_lumen
from lungseg.methods.auto.upsampling import at_voxels, upsampled
from lungseg.methods.auto.wall import EXTRAS, Patch
from lungseg.metrics import dice
from lungseg.networks.chest import ChestNet, from_blocks, to_blocks
from lungseg.networks.mlp import WindowMLP
from lungseg.networks.model import Model
from lungseg.ops import memory
from lungseg.ops.indices import flat_nonzero, unravelled
from lungseg.phantom import centred_grid, thorax
from lungseg.stack import Stack, orient
from tests.pretend_cuda import PretendCuda

# The stand-in takes air for lung, and anything denser than water for effusion.
LUNG_HU, FLUID_HU = -1000, 600


class StandIn(nn.Module):
    """Sides by the halves of its input, along the lungs' longer axis. It reads the size from their width."""

    multiple = 4

    def __init__(self):
        super().__init__()
        self.config, self.turned = {}, []

    def describe(self, image, sign, seen):
        lung, fluid = (1 - image).clamp(0, 1) * seen, ((image - 1) / 0.6).clamp(0, 1)
        rows, columns = ((lung > 0.5).movedim(axis, 0).flatten(1).any(1).nonzero() for axis in (-2, -1))
        height, width = (float(line.max() - line.min() + 1) if len(line) else 60.0 for line in (rows, columns))
        self.turned.append(height > width)
        left = torch.arange(image.shape[-1]) >= image.shape[-1] / 2
        if height > width:
            left = torch.arange(image.shape[-2])[:, None] < image.shape[-2] / 2
        none = torch.zeros_like(lung)
        shares = torch.stack([1 - lung - fluid, lung * ~left, lung * left, none, fluid, none], 1)
        logits = to_blocks((shares + 1e-6).log()).movedim(1, -2)
        return logits, logits, torch.full_like(image[:, ::4, ::4, ::4], math.log(max(height, width) * 4 / 240))

    def classify(self, features, inputs):
        return features


def segmenter(mlp=None, **changes):
    networks = nn.ModuleDict({"volume": StandIn()} | ({"wall": mlp} if mlp else {}))
    return Segmenter(weights=Model("auto", networks), device="cpu", settings=changes)


def estimate_of(shares, box=None):
    box = box or tuple(slice(0, size) for size in shares.shape[1:])
    return Estimate(shares, box, 4.0, (4.0,) * 3, 1.0, np.zeros(shares.shape[1:], np.float32))


def ball(grid, centre_mm, radii_mm):
    """Signed millimetres, roughly, inside an ellipsoid."""
    points = grid.to_patient(np.moveaxis(np.indices(grid.shape), 0, -1))
    return (1 - np.linalg.norm((points - centre_mm) / radii_mm, axis=-1)) * np.min(radii_mm)


def chest(shape=(110, 90, 40), spacing_mm=(2.9, 3.1, 5.0), scale=1.0):
    grid = centred_grid(shape, spacing_mm)
    depths = [ball(grid, np.array([x, 0, 0]) * scale, np.array([50, 70, 80]) * scale) for x in (70, -70)]
    air = np.clip(np.maximum(*depths) / min(spacing_mm) + 0.5, 0, 1)
    return Scan(np.float32(air * LUNG_HU), grid, "ct"), np.uint8((depths[0] > 0) + 2 * (depths[1] > 0))


def painted(scan, centre_mm, radius_mm, hu):
    where = ball(scan.grid, centre_mm, [radius_mm] * 3) > 0
    return Scan(np.where(where, np.float32(hu), scan.voxels), scan.grid, "ct"), where


@pytest.mark.parametrize("shape", [(110, 90, 40), (110, 2, 40), (110, 90, 3)])
def test_the_estimate_lands_on_the_scans_voxels(shape):
    scan, labels = chest(shape)
    result = segmenter()(scan)
    assert min(dice(result.labels, labels).values()) > 0.985 and result.status == "ok"


def test_mask_probability_and_outlines_agree_after_pickling():
    torch.manual_seed(0)
    mlp = WindowMLP(xy=False, extras=EXTRAS)
    nn.init.normal_(mlp.output.weight)
    scan, _ = chest()
    result = pickle.loads(pickle.dumps(segmenter(mlp)(scan)))
    assert (result.labels != segmenter(mlp, band=0.0)(scan).labels).any()
    np.testing.assert_array_equal(result.probability > 0.5, result.labels > 0)
    np.testing.assert_array_equal(result.chest, result.labels)
    seen = []
    segmenter(mlp)(scan, progress=lambda step, contours: seen.append(contours))
    stack = Stack.of(scan)
    drawn = rasterise(seen[0], stack.voxels.shape, stack.spacing_mm[1:])
    assert torch.equal(drawn, orient(result.labels, scan.grid, "axial", "cpu"))


def test_a_small_body_is_enlarged():
    scan, labels = chest((150, 130, 50), (1.5, 1.5, 1.5), scale=0.25)
    with_it, without = segmenter()(scan), segmenter(repose=False)(scan)
    assert min(dice(with_it.labels, labels).values()) > max(0.985, *dice(without.labels, labels).values())
    assert 0.2 < float(re.search(r"about (\S+) times", " ".join(with_it.decisions))[1]) < 0.3


def test_a_body_on_its_side_is_turned():
    scan, labels = chest((110, 110, 40), (3.0, 3.0, 5.0))
    turning = segmenter()
    result = turning(Scan(np.rot90(scan.voxels, -1).copy(), scan.grid, "ct"))
    assert min(dice(result.labels, np.rot90(labels, -1)).values()) > 0.985
    assert turning.model.networks["volume"].turned == [True, False]
    assert any("turned by about 90 degrees" in decision for decision in result.decisions)


def test_stray_pieces_and_small_findings_are_dropped_and_large_ones_reported():
    scan, _ = chest()
    scan, stray = painted(scan, (100, 110, 0), 15, LUNG_HU)
    scan, speck = painted(scan, (-100, 110, 0), 8, FLUID_HU)
    scan, fluid = painted(scan, (0, -100, 0), 25, FLUID_HU)
    result, uncorrected = segmenter()(scan), segmenter(stray_share=0.0, least_finding_ml=0.0)(scan)
    assert not result.chest[stray | speck].any() and (result.chest[fluid] == EFFUSION).mean() > 0.9
    assert (uncorrected.chest[speck] == EFFUSION).mean() > 0.5
    assert re.search(r"About 6\d ml of pleural effusion", " ".join(result.decisions))


@pytest.mark.parametrize(("height_mm", "is_kept"), [(0, False), (95, True)])
def test_a_sliver_is_lung_only_at_the_scans_edge(height_mm, is_kept):
    solid = Scan(np.zeros((110, 90, 40), np.float32), chest()[0].grid, "ct")
    scan, _ = painted(solid, (70, 0, height_mm), 20, LUNG_HU)
    assert segmenter(repose=False)(scan).labels.any() == is_kept


def test_a_sliver_of_the_other_lung_at_the_edge_is_kept_and_flagged():
    shares = np.zeros((6, 40, 40, 30), np.uint8)
    shares[RIGHT, :, :, :25], shares[LEFT, :5, :5, 27:], shares[LEFT, 20:25, 20:25, 26:29] = 255, 255, 255
    estimate = estimate_of(shares)
    correct(estimate, 0.1, 5.0)
    assert np.count_nonzero(shares[LEFT]) == 75 and shares[LEFT, 0, 0, -1]
    concerns, _ = judge(Stack(torch.zeros(shares.shape[1:]), (4.0,) * 3, "ct"), estimate)
    assert concerns == ["Only a sliver of the left lung is in view, so its outline is rough."]


@pytest.mark.parametrize(
    ("left_rows", "expected"),
    [(0, ["tip of the left lung may have been missed"]), (5, ["sliver of the left lung"]), (15, [])],
)
def test_a_slab_through_a_lungs_tip_is_flagged(left_rows, expected):
    shares = np.zeros((6, 3, 40, 60), np.uint8)
    shares[RIGHT, :, 10:25, 10:25], shares[LEFT, :, 10 : 10 + left_rows, 35:50] = 255, 255
    estimate = estimate_of(shares)
    concerns, _ = judge(Stack(torch.zeros(shares.shape[1:]), (4.0,) * 3, "ct"), estimate)
    assert all(words in concern for words, concern in zip(expected, concerns, strict=True))


@pytest.mark.parametrize(
    ("share", "side", "level", "is_kept"),
    [(170, 15, 0.1, False), (250, 15, 0.1, True), (170, 30, 0.1, True), (170, 30, 1, False), (250, 30, 1, True)],
)
def test_a_small_or_airless_find_needs_a_sure_core(share, side, level, is_kept):
    shares = np.zeros((6, 40, 40, 40), np.uint8)
    shares[RIGHT, :side, :side, :side] = share
    estimate = estimate_of(shares)
    estimate.images[:] = level
    correct(estimate, 0.1, 5.0)
    assert shares[RIGHT].any() == is_kept


@pytest.mark.parametrize(
    ("lung_level", "rival", "expected"), [(1.03, 0, [153, 153, 51]), (0.15, 0, [51] * 3), (1.03, EFFUSION, [51] * 3)]
)
def test_only_the_wall_behind_dense_lung_gives_way(lung_level, rival, expected):
    shares = np.zeros((6, 4, 4, 8), np.uint8)
    shares[LEFT, ..., :5], shares[LEFT, ..., 5:], shares[rival, ..., 5:] = 255, 51, 204
    estimate = estimate_of(shares)
    estimate.images[..., :5], estimate.images[..., 5:] = lung_level, 1.03
    favour_disease(estimate, 6.0)
    assert (shares[LEFT, ..., 5:] == expected).all()
    assert (shares.sum(0) == 255).all() and not shares[RIGHT].any()


def test_doubt_says_how_much_and_where():
    scan, where = painted(chest()[0], (70, 0, 30), 30, LUNG_HU / 2)
    (concern,) = segmenter()(scan).concerns
    amount, first, last = map(int, re.search(r"(\d+) ml is right lung.* axial slices (\d+) to (\d+)", concern).groups())
    slices = np.flatnonzero(where.any((0, 1))) + 1
    assert amount == pytest.approx(where.sum() * scan.grid.voxel_ml, rel=0.25)
    assert (first, last) == pytest.approx((slices[0], slices[-1]), abs=1)
    flipped = Scan(scan.voxels[..., ::-1], scan.grid.reoriented("LPI"), "ct")
    assert f"slices {41 - last} to {41 - first}" in segmenter()(flipped).concerns[0]


def test_a_setting_that_the_model_does_not_use_is_named():
    decisions = segmenter(planes=1, ct_level=0.4)(chest()[0]).decisions
    assert [re.search(r"setting (\w+) was not used", each)[1] for each in decisions] == ["planes", "ct_level"]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 9)] * 3), st.tuples(*[st.integers(2, 25)] * 3))
def test_upsampling_is_trilinear_in_any_box(coarse, size):
    shares = torch.rand((2, *coarse), generator=torch.Generator().manual_seed(0))
    shares[0] *= shares[0] > 0.9
    whole = tuple(slice(3, 3 + n) for n in size)
    estimate = estimate_of(shares.numpy(), whole)
    expected = F.interpolate(shares[None], size, mode="trilinear")[0]
    found = torch.zeros([3 + n for n in size])
    with patch.object(memory, "CPU_CHUNK", 200):
        for part, values in upsampled(estimate, shares[0], shares[0].numpy() > 0):
            found[part] = values
    torch.testing.assert_close(found[3:, 3:, 3:], expected[0])
    torch.testing.assert_close(at_voxels(estimate, shares, torch.tensor([[4, 4, 4]]))[0], expected[:, 1, 1, 1])


@pytest.mark.parametrize("chunk", [500, 1 << 20])
def test_the_lumen_ends_at_a_thin_wall_that_the_network_misplaces(chunk):
    """The wall is the 21st column. The network puts it 2 mm too far into the airway, which lies beyond."""
    voxels = torch.full((12, 16, 40), -850, dtype=torch.int16)
    voxels[..., 20], voxels[..., 21:] = -400, -1000
    shares = np.zeros((6, 3, 4, 10), np.uint8)
    shares[AIRWAY] = [0, 0, 0, 0, 25, 75, 255, 255, 255, 255]
    shares[RIGHT] = 255 - shares[AIRWAY]
    stack = Stack(voxels, (1.0, 1.0, 1.0), "ct")
    estimate = estimate_of(shares, tuple(slice(0, size) for size in voxels.shape))
    with patch.object(memory, "CPU_CHUNK", chunk):
        labels, field = place_lungs(stack, estimate, list(find_lumen(stack, estimate)), None, 0)
    assert place_lungs(stack, estimate, [], None, 0)[0][..., 20].all()
    lumen = torch.zeros_like(voxels, dtype=torch.bool)
    for run in field.lumen:
        lumen[run.box] = run.mask
    assert torch.equal(lumen, voxels != -850)
    assert labels[..., :20].all()
    assert not field.probability()[..., 20:].any()


def test_the_mlps_window_is_the_voxels_neighbourhood():
    voxels = torch.randint(-1000, 200, (5, 12, 14), generator=torch.Generator().manual_seed(0), dtype=torch.int16)
    around = Patch(Stack(voxels, (2.5, 1.5, 1.5), "ct"), (slice(1, 4), slice(0, 8), slice(4, 14)), 5)
    inputs = around.inputs(torch.tensor([[1, 1, 5]]), torch.zeros(1, 3))[0]
    expected = torch.cat([voxels[2, [0, 0, 1, 2, 3], 7:12].flatten(), voxels[[1, 3], 1, 9]]) / 500 + 1
    torch.testing.assert_close(inputs[:27], expected, atol=1 / 64, rtol=0)


def test_blocks_keep_voxels_in_their_places():
    volumes = torch.randn(2, 3, 8, 12, 16)
    blocks = to_blocks(volumes)
    assert torch.equal(blocks[1, 2, 3, 0, 5], volumes[1, 2, 6:8, 0:2, 10:12].flatten())
    assert torch.equal(from_blocks(blocks.movedim(1, -2)), volumes)


def test_the_network_ignores_what_is_out_of_view_and_a_batch_gives_what_its_members_give():
    torch.manual_seed(0)
    network, images, seen = ChestNet((4, 4), (1, 1)).eval(), torch.rand(2, 8, 12, 16), torch.rand(2, 8, 12, 16) > 0.3
    logits, size = network(images, torch.tensor([1.0, -1.0]).view(2, 1, 1, 1), seen)
    assert logits.shape == (2, 6, 8, 12, 16) and size.shape == (2, 2, 3, 4)
    torch.testing.assert_close(network(images[1:] + ~seen[1:], -1.0, seen[1:])[0], logits[1:])


@pytest.mark.parametrize("gpu", [PretendCuda, pytest.param(nullcontext, marks=pytest.mark.cuda)])
def test_a_gpu_gives_the_cpus_answer(gpu):
    scan = thorax((64, 64, 24)).scan
    expected = Segmenter(device="cpu")(scan)
    with gpu():
        result = Segmenter(device="cuda")(scan)
        assert result.device != "cpu" and result.contours and dice(result.chest, expected.chest)["right"] > 0.98


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 11)] * 3), st.floats(0, 1))
def test_sparse_voxels_are_found_as_nonzero_finds_them(shape, share):
    mask = torch.rand(shape, generator=torch.Generator().manual_seed(0)) < share
    assert torch.equal(unravelled(flat_nonzero(mask), shape).long(), mask.nonzero())


@pytest.mark.parametrize("orientation", ["RAS", "LPS", "IRP", "ASL"])
def test_findings_land_in_their_place_and_are_counted_in_any_storage_order(orientation):
    scan, fluid = painted(chest()[0], (30, -100, 20), 25, FLUID_HU)
    order, flips = scan.grid.axes_towards(orientation)
    voxels, fluid = (np.flip(each.transpose(order), flips) for each in (scan.voxels, fluid))
    result = segmenter()(Scan(voxels, scan.grid.reoriented(orientation), "ct"))
    volume_ml = result.record()["chest"]["effusion"]["volume_ml"]
    assert (result.chest[fluid] == EFFUSION).mean() > 0.9
    assert volume_ml == pytest.approx((result.chest == EFFUSION).sum() * scan.grid.voxel_ml)


def test_mr_has_no_pneumothorax_and_says_why():
    segmenter, phantom = Segmenter(device="cpu"), thorax((64, 64, 24), modality="mr")
    usual = segmenter(phantom.scan)
    with torch.no_grad():
        segmenter.model.networks["volume"].classes.bias.view(6, -1)[PNEUMOTHORAX] += 3
    result = segmenter(phantom.scan)
    assert min(dice(result.labels, usual.labels).values()) > 0.95 and PNEUMOTHORAX not in result.chest
    record = result.record()
    assert record["chest"]["pneumothorax"]["volume_ml"] is None and "MR" in record["reasons"]["pneumothorax_volume_ml"]
