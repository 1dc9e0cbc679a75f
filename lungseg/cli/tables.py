"""`lungseg tables`."""

import logging
from argparse import Namespace

from tqdm import tqdm

from lungseg.cli.segment import parse_settings
from lungseg.errors import SettingError
from lungseg.report.tables import as_text, printable
from lungseg.training.paper import RUNS, TABLES, run_tables


def run(args: Namespace) -> None:
    if args.seeds < 1:
        raise SettingError(f"--seeds must be at least 1, not {args.seeds}")
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    changes = {"data.root": args.folder, "data.subjects": args.subjects} | parse_settings(args.set)
    with tqdm(total=len(RUNS) * args.seeds, unit="model", disable=None) as bar:
        results = run_tables(changes, args.output, args.seeds, args.train, bar.update)
    names = [name + "*" * (name in results.trained_on) for name in results.people]
    for title, key in TABLES.items():
        scores = [*results.scores[key].tolist(), results.scores[key].mean(0).tolist()]
        rows = [
            dict(zip(("subject", "precision", "recall", "F"), (n, *row))) for n, row in zip([*names, "mean"], scores)
        ]
        print(printable(f"{title}\n{as_text(rows)}\n"))
    print(as_text([dict(zip(("claim", "first", "second", "z", "p"), claim)) for claim in results.claims()]))
    print(f"\n* trained on. Means of {args.seeds} seeds; Mann-Whitney tests over {len(names)} people, p two-tailed.")
