import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lungseg import Segmenter
from lungseg.errors import LungsegError, SettingError
from lungseg.io.cases import Case
from lungseg.io.model_file import SHIPPED, load_model
from lungseg.metrics import dice
from lungseg.phantom import thorax
from lungseg.training.cases import splits
from lungseg.training.checkpoints import read_checkpoint
from lungseg.training.config import DataConfig
from lungseg.training.run import train
from tests.training.conftest import weights


def test_a_trained_snake_segments_an_unseen_phantom_and_logs_its_progress(configure):
    config = configure({"data.augment": True, "trainer": {"max_epochs": 4, "steps_per_epoch": 100, "batch_size": 1024}})
    assert train(config) > 0.85
    unseen = thorax((80, 72, 20), modality="mr", seed=9)
    result = Segmenter(weights=Path(config.out, "model.pt"))(unseen.scan)
    assert result.method == "snake"
    assert min(dice(result.labels, unseen.labels).values()) > 0.85
    tags = EventAccumulator(config.out).Reload().Tags()
    edges = {
        f"edges_{kind}/{score}" for kind in ("strict", "ignoring_adjacent") for score in ("precision", "recall", "f")
    }
    assert edges | {"loss/train", "dice/mean", "dice/right", "dice/left"} <= set(tags["scalars"])
    assert set(tags["images"]) == {"edge map", "contours"}


@pytest.mark.parametrize("experiment", ["middleton2004", "table1", "table3"])
def test_the_papers_experiments_train_its_network(configure, experiment):
    config = configure({"sampling.grow_every": 1, "snake.motion.steps": 10}, experiment)
    train(config)
    assert weights(config)["edges.hidden.weight"].shape == (30, 49 if experiment == "table1" else 51)


def test_a_unet_takes_the_place_of_the_mlp(configure):
    config = configure({"model": "unet"})
    train(config)
    assert any("unet" in name for name in weights(config))


def test_the_seed_decides_the_model_but_not_the_split_and_workers_change_nothing(configure):
    changes = ({"seed": 1}, {"seed": 1, "data.num_workers": 2}, {"seed": 0})
    runs = [configure(each, out=str(number)) for number, each in enumerate(changes)]
    for run in runs:
        train(run)
    assert len({tuple(read_checkpoint(Path(run.out, "last.ckpt"))["lungseg"]["cases"]) for run in runs}) == 1
    first, again, other = (weights(run)["edges.hidden.weight"] for run in runs)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_two_processes_equal_one_on_the_joined_batch(configure, tmp_path):
    one, two = configure(out="one"), configure({"trainer.devices": 2}, out="two")
    train(one)
    script = tmp_path / "two.py"
    script.write_text(
        "from lungseg.training.config import TrainConfig\nfrom lungseg.training.run import train\n"
        f"train(TrainConfig().changed({two.plain()!r}))\n"
    )
    subprocess.run([sys.executable, script], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}, timeout=300)
    torch.testing.assert_close(weights(two), weights(one), atol=1e-4, rtol=0)


def test_cross_validation_is_one_setting(configure):
    config = configure({"data.folds": 5, "trainer.max_epochs": 1})
    mean = train(config)
    scores = [load_model(path).card["dice"] for path in Path(config.out).glob("fold*/model.pt")]
    assert len(scores) == 3
    assert mean == pytest.approx(sum(scores) / 3)


@pytest.mark.parametrize(("data", "held"), [({}, [2]), ({"folds": 3}, [4, 4, 3]), ({"validation": ["p3"]}, [1])])
def test_splits_keep_each_person_on_one_side(data, held):
    cases = [Case(f"c{n}", f"p{n // 2}", Path(), Path(), None) for n in range(22)]
    folds = splits(cases, DataConfig(**data))
    assert [len({case.subject for case in validation}) for _, validation in folds] == held
    for training, validation in folds:
        assert len(training) + len(validation) == 22
        assert not {case.subject for case in training} & {case.subject for case in validation}


def test_bad_input_is_named_and_leaves_nothing(configure, mr_cases, tmp_path):
    shutil.copytree(mr_cases, tmp_path / "cases")
    (tmp_path / "cases/case1/label.nii.gz").write_bytes(b"rubbish")
    with pytest.raises(LungsegError, match="case1"):
        train(configure({"data.root": str(tmp_path / "cases")}, out="deep/run"))
    with pytest.raises(SettingError, match="names nobody"):
        train(configure({"data.validation": ["nobody"]}))
    with pytest.raises(SettingError, match="no pixel is left"):
        train(configure({"sampling.min_edge_points": 100_000}))
    assert [path.name for path in tmp_path.iterdir()] == ["cases"]


@pytest.mark.parametrize("experiment", ["shipped_auto", "shipped_snake"])
def test_the_shipped_recipes_run(configure, ct_cases, experiment, monkeypatch):
    monkeypatch.setattr("lungseg.training.windows.SLICES", 8)
    config = configure({"data.root": str(ct_cases), "trainer.max_epochs": 1}, experiment)
    train(config)
    trained = load_model(Path(config.out, "model.pt")).networks
    if experiment == "shipped_auto":  # the recipe of 0.1.0's model
        assert set(trained) == {"coarse", "band"}
    else:
        assert trained["edges"].config == load_model(SHIPPED / "snake.pt").networks["edges"].config
