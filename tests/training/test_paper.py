import pytest

from lungseg.cli.main import main
from lungseg.training import paper

# The F columns of Middleton and Damper's Tables 2 and 4.
TABLE_2 = [0.718, 0.689, 0.574, 0.616, 0.673, 0.595, 0.450, 0.630, 0.549, 0.561, 0.620, 0.421, 0.662]
TABLE_4 = [0.729, 0.688, 0.567, 0.612, 0.686, 0.553, 0.487, 0.621, 0.532, 0.562, 0.542, 0.411, 0.671]


def test_mann_whitney_gives_the_papers_figures():
    assert paper.mann_whitney(TABLE_2, TABLE_4) == pytest.approx((0.4359, 0.6630), abs=2e-4)


def test_one_command_prints_every_table_by_subject(mr_cases, tmp_path, capsys):
    tiny = ["trainer.max_epochs=1", "trainer.steps_per_epoch=20", "trainer.batch_size=512", "snake.motion.steps=10"]
    words = ["tables", str(mr_cases), "-o", str(tmp_path / "out"), "--seeds", "1", "--train", "case0"]
    assert main(words + [f"--set={each}" for each in tiny]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in (*paper.TABLES, *paper.CLAIMS))
    rows = [line.split() for line in printed.splitlines() if line.startswith("case")]
    assert [row[0] for row in rows] == ["case0*", "case1", "case2"] * len(paper.TABLES)
    scores = [[float(cell) for cell in row[1:]] for row in rows]
    assert max(f for _, _, f in scores) > 0.2
    for precision, recall, f in scores:
        assert f == pytest.approx(2 * precision * recall / max(precision + recall, 1e-9), abs=0.003)
