"""Every method on CUDA, where there is one, and with a trap for mixed devices where there is not."""

import pytest
import torch

from lungseg import Segmenter
from lungseg.io.model_file import load_model
from lungseg.metrics import dice
from lungseg.phantom import thorax
from lungseg.training.config import EXPERIMENTS, TrainConfig
from lungseg.training.run import train
from tests.training.conftest import write_cases

WAYS = [("auto", None), ("snake", None), ("snake", "middleton2004"), ("em", None), ("em", "silveira2006")]


@pytest.fixture(scope="module")
def scan():
    return thorax((96, 88, 16), seed=3).scan


@pytest.mark.parametrize(("method", "preset"), WAYS)
def test_every_tensor_is_made_on_the_scans_device(scan, method, preset):
    """With `meta` as the default, a tensor made without a device cannot meet the scan's."""
    segmenter = Segmenter(method, device="cpu", settings={"preset": preset, "motion.steps": 4})
    expected = segmenter(scan).labels
    with torch.device("meta"):
        assert (segmenter(scan).labels == expected).all()


@pytest.mark.cuda
@pytest.mark.parametrize(("method", "preset"), WAYS)
def test_cuda_gives_the_cpus_mask(scan, method, preset):
    on_cpu, on_gpu = (Segmenter(method, device=d, settings={"preset": preset})(scan) for d in ("cpu", "cuda"))
    assert min(dice(on_gpu.labels, on_cpu.labels).values()) > (0.9 if preset else 0.998)
    assert on_gpu.contours


@pytest.mark.cuda
@pytest.mark.parametrize("experiment", [None, "table3", "finetune", "shipped_auto", "shipped_snake"])
def test_training_runs_on_cuda(tmp_path, experiment):
    trainer = {"max_epochs": 3, "steps_per_epoch": 3, "accelerator": "cuda"}
    changes = {
        "data.root": str(write_cases(tmp_path / "cases", "ct", 2)),
        "out": str(tmp_path / "run"),
        "trainer": trainer,
    }
    score = train(TrainConfig().changed(EXPERIMENTS.get(experiment, {})).changed(changes))
    assert load_model(tmp_path / "run/model.pt").card["dice"] == score
