"""`lungseg infer`, from a checkout. See `python infer.py --help`."""

import sys

from lungseg.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["infer", *sys.argv[1:]]))
