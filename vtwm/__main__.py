"""`python -m vtwm`, which sweep agents and Lightning's extra processes run."""

import sys

from vtwm.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
