"""Reproduce a table: python reproduce.py --table 1"""

import sys

from lidargaitbench.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["reproduce", *sys.argv[1:]]))
