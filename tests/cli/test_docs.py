import re
import shutil
from pathlib import Path

import pytest

from lungseg import read_scan
from tests.cli.conftest import BRIEF
from tests.io.builders import slices_of, write_dicom

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["segmenting.md", "sweeps.md"])
def test_the_examples_run(lungseg, data, page):
    """With short training and few trials. The launchers have their own tests."""
    shutil.copytree(data / "ct", "cases")
    Path("scans").mkdir()
    for name, copy in (("image", "chest.nii.gz"), ("image", "scans/a.nii.gz"), ("label", "label.nii.gz")):
        shutil.copy(f"cases/p0/{name}.nii.gz", copy)
    write_dicom(Path("dicom"), slices_of(read_scan("chest.nii.gz")))

    for language, block in re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        if language == "python":
            exec(block, {})
            continue
        for line in block.replace("\\\n", "").splitlines():
            program, _, words = line.partition(" ")
            if program == "lungseg" and "hydra/launcher" not in words:
                words = re.sub(r"n_trials=\d+", "n_trials=1", words)
                ran = lungseg(f"{words} {BRIEF}" if words.startswith("train") else words)
                assert ran.code == 0, (line, ran)
