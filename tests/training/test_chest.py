"""Synthesis in 3D, and training the chest network and its window MLP."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from scipy import ndimage
from torch.nn import functional as F

from lungseg import Segmenter
from lungseg.io.model_file import load_model
from lungseg.io.scans import as_scan
from lungseg.methods.auto.pose import roll_of
from lungseg.methods.auto.votes import viewed
from lungseg.networks.chest import WHOLE, ChestNet
from lungseg.phantom import thorax
from lungseg.stack import Stack, orient
from lungseg.training.cases import Labelled
from lungseg.training.chest import objective
from lungseg.training.chest.cuts import _cut
from lungseg.training.chest.disease import sicken
from lungseg.training.chest.draws import Draws
from lungseg.training.chest.examples import Examples, as_bytes
from lungseg.training.chest.objective import chest_loss
from lungseg.training.chest.pleura import fill_pleura
from lungseg.training.chest.pose import Pose, posed
from lungseg.training.chest.sources import SOURCE_MM, Source, _distance_mm
from lungseg.training.chest.surroundings import surround
from lungseg.training.chest.synthesis import synthesise
from lungseg.training.run import train
from tests.training.conftest import weights

CPU = torch.device("cpu")
TINY = {
    "module.widths": [4, 8],
    "module.depths": [1, 1],
    "datamodule": {"volumes": 2, "shape": [16, 16, 24], "heads": 0, "limbs": 0},
    "trainer.max_epochs": 1,
}


@pytest.fixture(scope="module")
def source():
    phantom = thorax((80, 70, 48), seed=1)
    stack = Stack.of(phantom.scan)
    return Source.of(stack, replace(stack, voxels=orient(phantom.labels, phantom.scan.grid, "axial", CPU)))


def bodies_of(source, odds, roll=0.0, count=12):
    """Upright adults with 10 mm voxels, and draws that paint with these odds."""
    torch.manual_seed(0)
    one = torch.ones(count, 1, 1, 1)
    calm = Draws(count, (32, 32, 36), 10.0, CPU, 0 * one)
    return posed([source] * count, Pose(roll * one, one, one, 0 * one), calm)[0], replace(calm, odds=odds * one)


def test_distances_are_euclidean():
    mask = torch.rand((9, 14, 11), generator=torch.Generator().manual_seed(0)) > 0.99
    expected = torch.from_numpy(ndimage.distance_transform_edt(~mask.numpy(), SOURCE_MM)).float().clamp(max=15)
    torch.testing.assert_close(_distance_mm(mask, 15), expected)


@pytest.mark.parametrize("roll", [0.0, torch.pi])
def test_fluid_sinks_and_air_rises_and_both_displace_lung(source, roll):
    bodies, draws = bodies_of(source, 3, roll, count=40)
    before = bodies.lung
    fill_pleura(bodies, draws)
    density, rows = bodies.maps.fill * bodies.maps.solid, torch.arange(32.0)[:, None]
    fluid, air = bodies.effusion, bodies.pneumothorax
    assert 0.99 < density[fluid > 0.99].median() < 1.025 and density[air > 0.99].max() < 0.02
    assert (bodies.lung <= before).all() and bodies.lung.sum() < 0.9 * before.sum()
    torch.testing.assert_close((bodies.lung + fluid + air)[before > 0.999], before[before > 0.999], atol=0.01, rtol=0)
    assert (fluid * rows).sum() / fluid.sum() > (before * rows).sum() / before.sum() > (air * rows).sum() / air.sum()


def test_disease_stays_lung_and_the_aorta_does_not(source):
    bodies, draws = bodies_of(source, 2)
    before = bodies.lung
    sicken(bodies, torch.zeros_like(before), draws)
    assert torch.equal(bodies.lung, before)
    assert (bodies.maps.fill[before > 0.99] > 0.95).float().mean() > 0.05
    right, left = bodies.maps.right.sum(), bodies.maps.left.sum()
    surround(bodies, draws)
    assert left - bodies.maps.left.sum() > 2 * (right - bodies.maps.right.sum()) >= 0


@pytest.mark.parametrize("roll", [0.0, 1.2, -2.5])
def test_the_roll_is_read_from_the_lungs_as_it_was_painted(source, roll):
    maps = bodies_of(source, 0, roll, count=1)[0].maps
    shares = as_bytes(torch.cat([0 * maps.right, maps.right, maps.left])).numpy()
    assert roll_of(shares, (10.0,) * 3) == pytest.approx(roll, abs=0.25)


def test_mirrored_or_not_the_left_lung_mostly_lies_to_the_left(source):
    torch.manual_seed(1)
    painted = synthesise([source] * 12, (16, 72, 72))
    volumes = Examples.join([painted[n].moved() for n in range(12)])
    assert volumes.images.isfinite().all() and volumes.shares.sum(1).max() <= WHOLE + 2
    rolls = [roll_of(F.pad(shares, (0, 0) * 3 + (1, 0)).numpy(), (4.0,) * 3) for shares in volumes.shares]
    assert sum(0 < abs(roll) < 0.9 for roll in rolls) >= 4 and sum(abs(roll) > 2.5 for roll in rolls) <= 1


@pytest.mark.parametrize("plane", [0, 1, 2])
def test_a_cut_is_a_slice_as_the_slice_network_is_shown_it_in_use(plane):
    images, everywhere = torch.rand(1, 8, 12, 16), torch.ones(1, 8, 12, 16, dtype=torch.bool)
    volume = Examples(images, torch.ones(1, 1, 1, 1), everywhere, everywhere, as_bytes(images.expand(1, 5, -1, -1, -1)))
    (cut,) = _cut(volume, plane, upside_down=False)
    assert any(torch.equal(cut[0], each) for each in viewed(images[0], plane))
    torch.testing.assert_close(cut[3] / WHOLE, cut[0], atol=0.002, rtol=0)


def test_small_masses_weigh_more_on_both_sides_of_the_pleura(source):
    bodies, draws = bodies_of(source, 1)
    sicken(bodies, torch.zeros_like(bodies.lesion), draws)
    heavy = bodies.emphasis > 2
    assert bodies.lesion[heavy & (bodies.lung > 0.9)].mean() > 0.6 and (bodies.lung[heavy] < 0.1).any()
    assert heavy.sum() < 0.05 * bodies.lung.sum()


def test_labels_of_the_lungs_alone_leave_the_other_classes_free():
    network, everywhere = ChestNet((4, 4), (1, 1)), torch.ones(1, 16, 16, 16, dtype=torch.bool)
    no_lung = torch.zeros(1, 2, 16, 16, 16, dtype=torch.uint8)
    examples = Examples(torch.ones(1, 16, 16, 16), torch.ones(1, 1, 1, 1), everywhere, everywhere, no_lung)

    @torch.no_grad()
    def loss(answer):
        network.classes.bias.view(6, -1).zero_()[answer] = 30
        return chest_loss(network, examples)

    assert loss(0) < 1e-4 and loss(4) < 1e-4 and loss(2) > 1


def test_the_loss_of_sampled_blocks_is_that_of_all_on_average(source, monkeypatch):
    torch.manual_seed(0)
    network, examples = ChestNet((4, 4), (1, 1)).eval(), synthesise([source] * 2, (16, 48, 64))
    with torch.no_grad():
        sampled = torch.stack([chest_loss(network, examples) for _ in range(8)]).mean()
        monkeypatch.setattr(objective, "PLAIN_SHARE", 1.0)
        assert float(sampled) == pytest.approx(float(chest_loss(network, examples)), rel=0.02)


def test_chest_wall_slices_and_fine_tuning_in_turn_give_a_model_that_segments(configure, ct_cases):
    root = {"data.root": str(ct_cases), "data.augment": True}
    chest = configure(root | TINY, "chest", "chest")
    train(chest)
    wall = configure(
        root | {"init": f"{chest.out}/model.pt", "datamodule.blocks": 2, "trainer.max_epochs": 1}, "wall", "wall"
    )
    train(wall)
    few = {"volumes": 4, "shape": [16, 16, 24], "heads": 0, "limbs": 0}
    cuts = configure(
        root | {"init": f"{wall.out}/model.pt", "datamodule": few, "trainer.max_epochs": 1}, "slices", "slices"
    )
    train(cuts)
    tuned = configure(root | {"init": f"{cuts.out}/model.pt", "trainer.max_epochs": 1}, "finetune", "tuned")
    train(tuned)

    first, second, third = (weights(config) for config in (chest, wall, tuned))
    assert set(load_model(Path(tuned.out, "model.pt")).networks) == {"volume", "wall", "coarse"}
    assert torch.equal(first["volume.classes.weight"], second["volume.classes.weight"])
    for name in ("volume.classes.weight", "wall.hidden.weight"):
        assert not torch.equal(second[name], third[name])
    assert not torch.equal(first["coarse.head.weight"], third["coarse.head.weight"])
    assert torch.equal(weights(cuts)["coarse.head.weight"], third["coarse.head.weight"])  # no case is a single slice
    scan = thorax((48, 48, 12)).scan
    assert Segmenter(weights=Path(tuned.out, "model.pt"))(scan).probability.shape == scan.grid.shape


def test_a_cached_case_is_still_known_to_be_windowed():
    phantom = thorax((48, 48, 12))
    scan = as_scan(phantom.scan.voxels.clip(-160, 240), affine=phantom.scan.grid.affine)
    assert Labelled.unpacked(Labelled(scan, phantom.labels).packed()).scan.windowed
