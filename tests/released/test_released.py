"""Files of each released format must keep working. Never write them again; add a folder for a new version."""

import shutil
from pathlib import Path

import pytest
import torch

from lungseg import Segmenter
from lungseg.io.model_file import load_model
from lungseg.lobes.finder import LobeFinder
from lungseg.metrics import dice
from lungseg.phantom import thorax
from lungseg.training.config import TrainConfig
from lungseg.training.resume import implied_settings
from lungseg.training.run import train
from tests.lobes.chests import coarse_chest
from tests.training.conftest import write_cases

VERSIONS = sorted(Path(__file__).parent.glob("v*"))
# The run that `last.ckpt` was saved in, one epoch before its end.
RUN = {"model.hidden": 24, "trainer": {"max_epochs": 5, "steps_per_epoch": 100, "batch_size": 1024}}


@pytest.mark.parametrize("folder", VERSIONS)
@pytest.mark.parametrize("method", ["snake", "auto"])
def test_a_released_model_still_segments(folder, method):
    segmenter, phantom = Segmenter(weights=folder / f"{method}.pt"), thorax((64, 64, 14), modality="mr")
    assert segmenter.method == method
    assert min(dice(segmenter(phantom.scan).labels, phantom.labels).values()) > 0.8


@pytest.mark.parametrize("folder", VERSIONS)
def test_a_released_checkpoint_still_resumes(folder, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(folder / "last.ckpt", tmp_path / "run")
    paths = {"data.root": str(write_cases(tmp_path / "cases", "mr", 3)), "out": str(tmp_path / "run")}
    train(TrainConfig().changed(RUN | paths | {"trainer.accelerator": "cpu"}))
    resumed, whole = (
        load_model(path).networks.state_dict() for path in (tmp_path / "run/model.pt", folder / "snake.pt")
    )
    torch.testing.assert_close(resumed, whole, atol=0.1, rtol=0)  # the last epoch has other random batches


def test_a_checkpoint_of_format_1_keeps_the_split_that_its_seed_chose(tmp_path):
    checkpoint = torch.load(Path(__file__).with_name("v1") / "last.ckpt", weights_only=True)
    checkpoint["lungseg"]["facts"] |= {"seed": 1, "cases": ["case0", "case2"]}
    (tmp_path / "run").mkdir()
    torch.save(checkpoint, tmp_path / "run/last.ckpt")
    paths = {"data.root": str(write_cases(tmp_path / "cases", "mr", 3)), "out": str(tmp_path / "run")}
    train(TrainConfig().changed(RUN | paths | {"seed": 1, "trainer.max_epochs": 4}))
    weights = load_model(tmp_path / "run/model.pt").networks["edges"].hidden.weight
    assert torch.equal(weights, checkpoint["state_dict"]["networks.edges.hidden.weight"])


def test_a_run_of_format_1_keeps_the_defaults_of_its_time(tmp_path):
    checkpoint = torch.load(Path(__file__).with_name("v1") / "last.ckpt", weights_only=True)
    checkpoint["lungseg"]["facts"]["trainer.max_epochs"] = 60
    torch.save(checkpoint, tmp_path / "last.ckpt")
    config, shorter = TrainConfig(), TrainConfig().changed({"trainer.max_epochs": 8})
    config = config.changed(implied_settings(tmp_path, config))
    assert (config.trainer.max_epochs, config.optimizer["_target_"]) == (60, "torch.optim.AdamW")
    assert "trainer.max_epochs" not in implied_settings(tmp_path, shorter)


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("v*/lobes.pt")))
def test_a_released_lobe_model_still_divides_lungs(path):
    scan, lungs, _ = coarse_chest().part(slice(None), slice(None), slice(None))
    found, shipped = (LobeFinder(weights, {"attraction": 0.0})(scan, lungs).mask for weights in (path, None))
    assert (found == shipped)[lungs > 0].mean() > 0.9
    assert set(LobeFinder(path)(scan, lungs).mask.flat) == set(range(6))
