import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

from lungseg import Segmenter
from lungseg.io.masks import write_mask, write_scan
from lungseg.io.model_file import SHIPPED, load_model, save_model
from lungseg.metrics import dice
from lungseg.networks.mlp import WindowMLP
from lungseg.phantom import thorax
from lungseg.training.comparison import before_and_after
from lungseg.training.config import TRAINABLE
from lungseg.training.run import train
from tests.training.conftest import weights, write_cases


def narrowly_labelled(seed):
    """An MR slice whose label stays two pixels inside the lungs: a habit that the shipped model does not have."""
    phantom = thorax((96, 1, 80), modality="mr", seed=seed)
    return phantom.scan, phantom.labels * ndimage.binary_erosion(phantom.labels, np.ones((5, 1, 5)))


def test_fine_tuning_learns_a_new_habit_and_says_so(configure, tmp_path, capsys):
    for seed in range(3):
        scan, labels = narrowly_labelled(seed)
        write_scan(tmp_path / f"cases/p{seed}/image.nii.gz", scan)
        write_mask(tmp_path / f"cases/p{seed}/label.nii.gz", labels, scan)
    changes = {"data.root": str(tmp_path / "cases"), "data.validation": ["p2"], "trainer.steps_per_epoch": 15}
    config = configure(changes, "finetune")
    score = train(config)

    scan, labels = narrowly_labelled(2)
    before, after = (
        np.mean(list(dice(Segmenter(weights=path)(scan).labels, labels).values()))
        for path in (SHIPPED / "auto.pt", Path(config.out, "model.pt"))
    )
    assert after > before + 0.05 and score == pytest.approx(after, abs=1e-4)
    printed = capsys.readouterr().out
    assert [float(each) for each in re.search(r"p2 +(\S+) +(\S+)", printed).groups()] == pytest.approx(
        [before, after], abs=1e-4
    )
    assert "rose" in printed and "worse" not in printed


@pytest.mark.parametrize(
    ("shape", "taught"),
    [
        ((48, 48, 1), ("coarse.head.weight", "coarse.bottom.0.weight")),
        ((48, 48, 16), ("volume.classes.weight", "volume.decode.0.0.0.weight")),
    ],
)
def test_cases_teach_their_own_networks_and_the_others_are_carried(configure, tmp_path, shape, taught):
    start = load_model(SHIPPED / "auto.pt")
    start.networks["other"] = WindowMLP()
    save_model(replace(start, settings={"planes": 1}), tmp_path / "start.pt")
    cases = write_cases(tmp_path / "cases", "mr", 2, shape)
    config = configure(
        {"data.root": str(cases), "init": str(tmp_path / "start.pt"), "trainer.max_epochs": 1}, "finetune"
    )
    train(config)
    before, after = start.networks.state_dict(), weights(config)
    for name, weight in before.items():
        if name in taught:
            assert 0 < (after[name] - weight).abs().max() < 0.05
        elif name.split(".")[0] not in {each.split(".")[0] for each in taught}:
            assert torch.equal(after[name], weight)
    assert load_model(Path(config.out, "model.pt")).settings == {"planes": 1}


def test_a_run_of_format_1_goes_on_with_the_slice_networks(configure, tmp_path):
    changes = {"data.root": str(write_cases(tmp_path / "cases", "mr", 2, (48, 48, 10))), "trainer.max_epochs": 1}
    targets = {f"{key}._target_": target for key, target in TRAINABLE["auto"].items()} | {"module.format_1": True}
    train(first := configure(changes | targets, "finetune"))
    checkpoint = torch.load(last := Path(first.out, "last.ckpt"), weights_only=True)
    facts = {key: value for key, value in checkpoint["lungseg"]["settings"].items() if key not in targets}
    checkpoint["lungseg"] = {
        "format_version": 1,
        "facts": facts | {"cases": checkpoint["lungseg"]["cases"], "model.kind": "mlp"},
    }
    torch.save(checkpoint, last)
    for epoch in (1, 2):
        train(configure(changes | {"trainer.max_epochs": epoch + 1}, "finetune"))
        assert torch.load(last, weights_only=True)["epoch"] == epoch
    assert set(load_model(Path(first.out, "model.pt")).networks) == {"coarse", "band"}


@pytest.mark.parametrize(
    ("anna", "words"), [(0.7, "made the model worse: mean Dice fell from 0.8500 to 0.8000"), (0.88, "got worse: anna.")]
)
def test_getting_worse_is_said_plainly(anna, words):
    before = {"case/anna": 0.9, "case/ben": 0.8, "dice/mean": 0.85}
    assert words in before_and_after(before, {"case/anna": anna, "case/ben": 0.9, "dice/mean": (anna + 0.9) / 2})
