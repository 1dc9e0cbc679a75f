import csv
import json
import shlex
import shutil
import statistics
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

from lungseg import Segmenter
from lungseg.cli.train import configured
from lungseg.io.masks import write_mask, write_scan
from lungseg.methods.registry import find_method, settings_for
from lungseg.methods.snake import method as snake
from lungseg.methods.snake.method import SnakeSettings
from lungseg.phantom import thorax
from lungseg.training.config import TrainConfig
from lungseg.training.groups import options
from lungseg.training.run import check
from tests.cli.conftest import BRIEF

pytestmark = pytest.mark.usefixtures("cases")


def job(folder):
    return json.loads(Path(folder, "job.json").read_text())


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def logged(folder):
    """A job's hyperparameters and its last Dice, as TensorBoard reads them."""
    files = sorted(Path(folder).glob("events.*"))
    values = {v.tag: v for f in files for event in LegacyEventFileLoader(str(f)).Load() for v in event.summary.value}
    start = parse_session_start_info_plugin_data(values[SESSION_START_INFO_TAG].metadata.plugin_data.content)
    return start.hparams, values["dice/mean"].simple_value


def commands(ranking):
    return [line.removeprefix("  lungseg ") for line in ranking.splitlines() if line.startswith("  lungseg ")]


GROUPS = ("model", "loss", "optimizer", "callbacks", "logger", "data", "trainer", "experiment")


@pytest.mark.parametrize(("group", "name"), [(group, name) for group in GROUPS for name in options(group)])
def test_each_option_is_the_same_under_hydra_and_in_python_and_builds(lungseg, group, name):
    config = configured(
        yaml.safe_load(lungseg(f"train {group}={name} snake.sided=false snake.start=circles --cfg job").out)
    )
    assert config == TrainConfig().changed({group: name, "snake.sided": False, "snake.start": "circles"})
    if name not in ("wall", "slices"):  # they need a chest model to start from; see tests/training/test_chest.py
        check(config.changed({"snake": SnakeSettings()}) if config.method == "auto" or "lobes" in name else config)


def test_the_papers_experiments_use_its_snake():
    assert TrainConfig().changed({"experiment": "table1"}).snake == settings_for(
        "snake", {}, {"preset": "middleton2004"}
    )


@pytest.mark.parametrize("name", options("method"))
def test_each_method_composes_to_its_dataclass(lungseg, name):
    composed = yaml.safe_load(lungseg(f"infer method={name} --cfg job").out)["method"]
    method, preset = find_method(composed.pop("_target_")), composed.pop("preset", None)
    assert name == (preset or method.name)
    assert composed == asdict(settings_for(method, {}, {"preset": preset}))


def test_the_slurm_launcher_composes(lungseg):
    launcher = yaml.safe_load(lungseg("train hydra/launcher=slurm --cfg hydra").out)["hydra"]["launcher"]
    assert launcher["_target_"].endswith("SlurmLauncher") and launcher["gpus_per_node"] == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train", "data.root is not set"),
        ("train data.root=absent out=run", "absent: no such file"),
        ("train data.root=mr trainer.max_epoch=2", "did you mean trainer.max_epochs?"),
        ("train data.root=mr +trainer.epochs=2", "trainer.epochs is not a setting"),
        ("train data.root=mr trainer.max_epochs=many", "trainer.max_epochs"),
        ("train data.root=mr experiment=table9", "choose from"),
        ("train data.root=mr seed=0,1", "add -m"),
        ("train data.root=mr seed=(", "cannot be read"),
        ("train -m data.root=mr model.window=7,8", "model.window must be"),
        ("train -m data.root=mr seed=0,1 trainer.devices=2", "trainer.devices must be 1"),
        ("train data.root=mr data.label_map={1:2,2:1} out=a/b", "the other way round"),
        ("train data.root=mr out=mr/p0/image.nii.gz", "cannot be written"),
        ("train data.root=mr experiment=finetune model.hidden=8", "model.hidden is not used"),
        ("train data.root=mr method=auto model=unet", "model is not used"),
        ("train data.root=mr init=shipped", "init is not used"),
        ("train data.root=mr sampling.grow_every=3", "needs strategy=iterative"),
        ("train data.root=mr +optimizer.lr=0.1 trainer.learning_rate=0.2", "optimizer.lr takes its place"),
        ("train data.root=mr method=em", "method must be one of snake, auto"),
        ("train data.root=mr model.hiden=8", "did you mean model.hidden?"),
        ("train data.root=mr +trainer.gradient_clip=1", "did you mean trainer.gradient_clip_val?"),
        ("train data.root=mr callbacks=early_stopping +callbacks.early_stopping.patince=1", "patince is not a"),
        ("train data.root=mr +callbacks.mine._target_=absent.Mine", "callbacks.mine._target_ absent.Mine cannot be"),
        ("train data.root=mr trainer.precision=17", "trainer cannot be built: Precision"),
        ("infer input=ct method=em format=.nrrd", "format is not used"),
        ("infer method=em", "input is not set"),
        ("infer input=ct method=em method.motion.stpes=1", "did you mean method.motion.steps?"),
        ("infer input=ct weights=absent.pt", "absent.pt"),
        ("infer input=ct method=em shard=1", "shard must be"),
        ("infer -m input=ct method=em shards=2 method.pixel_mm=2,3", "method.pixel_mm is swept"),
        ("infer -m input=ct method=em method.pixel_mm=interval(1,2)", "hydra/sweeper=optuna"),
        ("infer -m input=ct method=em hydra/sweeper=optuna method.pixel_mm=interval(1,99)", "method.pixel_mm must"),
        ("infer -m input=ct/p0/image.nii.gz method=em hydra/sweeper=optuna method.pixel_mm=2,3", "no score"),
        ("infer -m input=mr method=em method.pixel_mm=2,3", "needs CT"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(refused, line, words):
    refused(line, words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# @package _global_\ntrainer: {max_epoch: 2}", "did you mean trainer.max_epochs?"),
        ("# @package _global_\ndata: {folds: few}", "data.folds must be of type int"),
        ("# @package _global_\nloss: {beta: -1}", "loss.beta must be"),
        ("# @package _global_\nseed: ${nothing}", "nothing"),
        ("# @package _global_\nseed: [1", "mine.yaml"),
        ("trainer: {max_epochs: 2}", "@package _global_"),
        ("---\n# @package _global_\ndefaults: [{override /model: paper}]", "must begin with the line"),
    ],
)
def test_a_bad_experiment_file_is_refused_by_its_key(refused, text, words):
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/mine.yaml").write_text(text)
    refused("train data.root=mr experiment=mine --config-dir own", words)


def test_labels_are_mapped_by_name_even_when_hydra_changes_folder(lungseg, refused):
    for seed in range(2):
        phantom = thorax((48, 48, 10), modality="mr", seed=seed)
        write_scan(Path(f"named/p{seed}/image.nii.gz"), phantom.scan)
        write_mask(Path(f"named/p{seed}/label.seg.nrrd"), phantom.labels, phantom.scan)
    line = f"train data.root=named data.augment=false {BRIEF} out=run"
    refused(f"{line} data.label_map={{right_lung:2,left_lung:1}}", "the other way round")
    assert lungseg(f"{line} data.label_map={{right_lung:1,left_lung:2}} hydra.job.chdir=true").code == 0
    assert Path("run/model.pt").exists()


def test_scores_replace_only_our_own_files(lungseg, refused):
    line = "infer input=ct method=em method.pixel_mm=6 out=scored"
    assert lungseg(line).code == 0 and lungseg(line).code == 0
    for name in ("scores.csv", "job.json"):
        Path("scored", name).write_text("mine")
        refused(f"{line} method.motion.steps=1", f"{name}")
        assert lungseg(f"{line} overwrite=true").code == 0 and Path("scored", name).read_text() != "mine"


def test_a_training_sweep_is_logged_ranked_and_usable(lungseg, monkeypatch):
    assert (
        lungseg(
            f"train -m data.root=mr {BRIEF} data.augment=false snake.motion.steps=7 model.hidden=4,6 out=2024_01_15"
        ).code
        == 0
    )
    for number, hidden in enumerate((4, 6)):
        hparams, dice = logged(f"2024_01_15/{number}")
        assert hparams["model.hidden"].number_value == hidden
        assert dice == pytest.approx(job(f"2024_01_15/{number}")["dice"])
    segment = commands(lungseg("rank 2024_01_15").out)[1]
    assert lungseg(segment.replace("SCAN", "mr/p0/image.nii.gz")).code == 0

    # A sweep of the contours keeps the model's own settings, and runs the classifier once a scan.
    calls, evidence, default = [], snake.evidence, snake.SnakeSettings().motion.steps
    monkeypatch.setattr(snake, "evidence", lambda *args: calls.append(1) or evidence(*args))
    model = "input=mr weights=2024_01_15/0/model.pt"
    assert lungseg(f"infer -m {model} method.motion.tension=0.1,0.2 out=contours").code == 0
    assert len(calls) == 2 and logged("contours/1")[0]["motion.steps"].number_value == 7
    assert lungseg(f"infer {model} method.motion.steps={default} out=typed").code == 0
    assert logged("typed")[0]["motion.steps"].number_value == default


def test_optuna_looks_for_the_best_and_rank_gives_its_settings(lungseg):
    out = "o p,[é]=1"
    search = "hydra/sweeper=optuna hydra.sweeper.n_trials=3 hydra.sweeper.sampler.seed=0 method.pixel_mm=interval(3,9)"
    assert lungseg(f"infer -m input=ct method=em {search} {shlex.quote(f'out={out}')}").code == 0
    best = max((Path(out, str(number)) for number in range(3)), key=lambda folder: job(folder)["dice"])
    dice, (hparams, logged_dice) = job(best)["dice"], logged(best)
    assert dice == pytest.approx(statistics.fmean(float(row["dice"]) for row in rows(best / "scores.csv")), abs=1e-5)
    assert yaml.safe_load(Path(out, "optimization_results.yaml").read_text())["best_value"] == dice
    assert logged_dice == pytest.approx(dice)

    again, segment = commands(lungseg(f"rank '{out}'").out)
    assert lungseg(f"{again} out=again").code == 0 and job("again")["dice"] == pytest.approx(dice)
    assert lungseg(segment.replace("SCAN", "ct/p0/image.nii.gz")).code == 0
    used = json.loads(Path("mask.report.json").read_text())["settings"]
    assert used == asdict(Segmenter("em", settings={"pixel_mm": hparams["pixel_mm"].number_value}).settings)


def test_rank_takes_the_mean_over_seeds(lungseg, refused):
    for number, (hidden, seed, dice) in enumerate([(4, 0, 0.9), (4, 1, 0.5), (6, 0, 0.75), (6, 1, 0.85)]):
        note = {"command": "train", "overrides": [f"model.hidden={hidden}", f"seed={seed}"], "dice": dice, "use": None}
        Path(f"sweep/{number}").mkdir(parents=True)
        Path(f"sweep/{number}/job.json").write_text(json.dumps(note))
    Path("sweep/4/.hydra").mkdir(parents=True)
    ran = lungseg("rank sweep --csv r.csv")
    assert [(row["model.hidden"], row["dice"]) for row in rows("r.csv")] == [("6", "0.8"), ("4", "0.7")]
    assert commands(ran.out) == ["train model.hidden=6 seed=1"] and "Without a score: sweep/4" in ran.out
    Path("sweep/4/job.json").write_text("[")
    refused("rank sweep", "sweep/4/job.json")
    refused("rank ct", "no finished job")


@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
def test_shards_merge_into_one_summary(lungseg, launcher):
    Path("scans").mkdir()
    for name in "abc":
        shutil.copy("ct/p0/image.nii.gz", f"scans/{name}.nii.gz")
    Path("scans/d.nii.gz").write_bytes(b"broken")
    assert lungseg(f"infer -m input=scans method=em shards=2 out=out hydra/launcher={launcher}").code == 1
    summary = rows("out/summary.csv")
    assert [bool(row["mask"]) for row in summary] == [True, True, True, False] and summary[3]["status"] == "failed"
    assert len(list(Path("out").glob("*_lungs.nii.gz"))) == 3
