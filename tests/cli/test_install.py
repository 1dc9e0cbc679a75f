import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
BOTH = """
import sys, lungseg, lungseg.cli.launch
from lungseg.cli.main import main
site, data = sys.argv[1:]
assert lungseg.__file__.startswith(site) and str(lungseg.cli.launch.CONF).startswith(site)
assert main(["train", f"data.root={data}", "out=run", "trainer.max_epochs=1", "trainer.steps_per_epoch=2"]) == 0
assert main(["segment", f"{data}/p0/image.nii.gz", "-o", "own.nii.gz", "--weights", "run/model.pt"]) == 0
assert main(["segment", f"{data}/p0/image.nii.gz", "-o", "shipped.nii.gz"]) == 0
"""


def test_a_wheel_outside_the_checkout_trains_and_segments(tmp_path, data):
    site, pip = tmp_path / "site", [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--no-cache-dir", "-w", tmp_path, CHECKOUT], check=True)
    subprocess.run([*pip, "install", *offline, "--no-compile", "--target", site, *tmp_path.glob("*.whl")], check=True)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    subprocess.run([sys.executable, site / "bin" / "lungseg", "--version"], **there)
    subprocess.run([sys.executable, "-c", BOTH, site, data / "mr"], **there)
    assert (tmp_path / "own.nii.gz").exists() and (tmp_path / "shipped.nii.gz").exists()


def test_the_scripts_in_the_checkout_are_the_commands(tmp_path):
    for name, missing in (("train", "data.root"), ("infer", "input")):
        ran = subprocess.run([sys.executable, CHECKOUT / f"{name}.py"], cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 2 and f"{missing} is not set" in ran.stderr and not list(tmp_path.iterdir())
