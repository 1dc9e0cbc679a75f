"""`lungseg train`, from a checkout. See `python train.py --help`."""

import sys

from lungseg.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
