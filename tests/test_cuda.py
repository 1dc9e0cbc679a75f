"""Whole methods and training on CUDA: on the stand-in everywhere, and on a real GPU where there is one.

Only the training tests import more than segmenting does, and they skip without it.
"""

from contextlib import nullcontext

import pytest
import torch

from lungseg import Segmenter
from lungseg.lobes.finder import LobeFinder
from lungseg.metrics import dice
from lungseg.phantom import thorax
from tests.lobes.chests import coarse_chest
from tests.pretend_cuda import PretendCuda

WAYS = [("auto", None), ("snake", None), ("snake", "middleton2004"), ("em", None), ("em", "silveira2006")]


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.cuda)])
def cuda(request):
    """A context in which there is a CUDA device."""
    if request.param == "pretend" and torch.cuda.is_available():
        pytest.skip("a real GPU is tested instead")
    return PretendCuda() if request.param == "pretend" else nullcontext()


@pytest.fixture(scope="module")
def scans():
    return {modality: thorax((72, 64, 16), modality=modality, seed=3).scan for modality in ("ct", "mr")}


@pytest.mark.parametrize(("method", "preset", "modality"), [*((*way, "ct") for way in WAYS), ("auto", None, "mr")])
def test_cuda_gives_the_cpus_mask(cuda, scans, method, preset, modality):
    settings = {"preset": preset, "motion.steps": 12} if preset else {}
    on_cpu = Segmenter(method, device="cpu", settings=settings)(scans[modality])
    with cuda:
        on_gpu = Segmenter(method, device="cuda", settings=settings)(scans[modality])
        assert on_gpu.device.startswith("cuda:0 (")
        assert on_gpu.contours
        for lazy in ("chest", "probability"):
            if getattr(on_gpu, f"make_{lazy}"):
                assert (abs(getattr(on_gpu, lazy) * 1.0 - getattr(on_cpu, lazy)) > 0.05).mean() < 1e-3
    assert min(dice(on_gpu.labels, on_cpu.labels).values()) > (0.97 if preset else 0.998)


def test_an_animation_is_drawn_from_cuda(cuda, scans, tmp_path):
    from lungseg.report.animation import save_animation

    with cuda:
        save_animation(Segmenter("em", device="cuda").animate(scans["ct"]), tmp_path / "steps.gif")
    assert (tmp_path / "steps.gif").read_bytes().startswith(b"GIF")


@pytest.mark.parametrize("experiment", [None, "table3", "finetune", "shipped_auto"])
def test_training_runs_on_cuda(cuda, tmp_path, experiment):
    for needed in ("pytorch_lightning", "hydra", "monai", "nibabel"):
        pytest.importorskip(needed)
    from lungseg.io.model_file import load_model
    from lungseg.training.config import EXPERIMENTS, TrainConfig
    from lungseg.training.run import train
    from tests.training.conftest import write_cases

    trainer = {"max_epochs": 2, "steps_per_epoch": 1, "batch_size": 256, "slices": 2, "accelerator": "cuda"}
    cases = write_cases(tmp_path / "cases", "ct", 2, (48, 48, 16))
    changes = {"data.root": str(cases), "out": str(tmp_path / "run"), "trainer": trainer}
    with cuda:
        score = train(TrainConfig().changed(EXPERIMENTS.get(experiment, {})).changed(changes))
    assert load_model(tmp_path / "run/model.pt").card["dice"] == score


@pytest.mark.parametrize("slices", [slice(None), slice(24)], ids=["whole", "cut"])
def test_cuda_gives_the_cpus_lobes(cuda, slices):
    scan, lungs, _ = coarse_chest().part(slice(None), slice(None), slices)
    on_cpu = LobeFinder()(scan, lungs)
    with cuda:
        on_gpu = LobeFinder()(scan, lungs, "cuda")
    assert (on_gpu.mask == on_cpu.mask)[lungs > 0].mean() > 0.99
    for key, fissure in on_cpu.fissures.items():
        assert on_gpu.fissures[key]["completeness"] == pytest.approx(fissure["completeness"], abs=0.03)


def test_the_fissure_mlp_trains_on_cuda(cuda, tmp_path):
    for needed in ("pytorch_lightning", "hydra", "nibabel"):
        pytest.importorskip(needed)
    from lungseg.training.config import TrainConfig
    from lungseg.training.run import train

    coarse_chest().write(tmp_path / "cases/p1")
    trainer = {"max_epochs": 1, "steps_per_epoch": 2, "batch_size": 256, "accelerator": "cuda"}
    data = {"root": str(tmp_path / "cases"), "validation_share": 0.0}
    changes = {"experiment": "shipped_lobes", "out": str(tmp_path / "run"), "data": data, "trainer": trainer}
    with cuda:
        assert train(TrainConfig().changed(changes)) > 0.7
