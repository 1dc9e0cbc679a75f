"""Checks that the lowest versions in pyproject.toml read, segment, write and train. Run it with `make lowest`.

    python tests/lowest_versions.py VENV

It installs each dependency at its lower bound into the folder VENV.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MAKE_INPUTS = """
from pathlib import Path
from lungseg.io.masks import write_mask, write_scan
from lungseg.phantom import thorax
from tests.io.builders import slices_of, write_dicom
for seed in range(2):
    phantom = thorax((96, 80, 32), seed=seed)
    write_scan(f"cases/{seed}/image.nii.gz", phantom.scan)
    write_mask(f"cases/{seed}/label.nii.gz", phantom.labels, phantom.scan)
write_dicom(Path("dicom"), slices_of(phantom.scan))
"""
MASKS = [f"mask{suffix}" for suffix in (".nii.gz", ".nii", ".seg.nrrd", ".mha", ".seg.dcm", ".rtstruct.dcm")]
BRIEF = "data.root=cases trainer.max_epochs=1 trainer.steps_per_epoch=2"
COMMANDS = [
    "segment dicom " + " ".join(f"-o {mask}" for mask in MASKS),
    *(f"evaluate {mask} cases/1/label.nii.gz" for mask in MASKS),
    "segment cases -o cohort --method snake",
    "infer input=cases method=em out=scores",
    f"train {BRIEF} out=trained",
    f"train experiment=finetune {BRIEF} out=tuned",
    "segment dicom -o tuned.nii.gz --weights tuned/model.pt",
]


def main(folder: str) -> None:
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = [re.sub(r">=([^,]+).*", r"==\1", dependency) for dependency in dependencies]
    venv.create(folder, with_pip=True, symlinks=True)
    programs = Path(folder, "bin").resolve()

    def run(program: str, *arguments: str, cwd: str | Path = ROOT) -> None:
        print("+", program, *arguments, flush=True)
        subprocess.run(
            [programs / program, *arguments], cwd=cwd, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True
        )

    run("pip", "install", "-q", *pins, "pytest", "hypothesis", str(ROOT))
    with tempfile.TemporaryDirectory() as scratch:
        run("python", "-c", MAKE_INPUTS, cwd=scratch)
        for command in COMMANDS:
            run("lungseg", *command.split(), cwd=scratch)
    run("pytest", "-q", "tests/io", "tests/test_metrics.py", "tests/test_transforms.py")
    print("These work together:", *pins)


if __name__ == "__main__":
    main(*sys.argv[1:])
