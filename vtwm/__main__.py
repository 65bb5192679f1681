"""`python -m vtwm`, which cluster jobs and Lightning's extra processes run."""

import os
import sys

if __name__ == "__main__":
    # `-m` lets the working directory's files stand in for any module, and it may be a stranger's run folder.
    if not sys.flags.safe_path and sys.path[0] == os.getcwd():  # noqa: PTH109
        del sys.path[0]
    from vtwm.cli.main import main

    sys.exit(main())
