"""`vtwm report`"""

import argparse
from pathlib import Path

from vtwm.errors import InputError
from vtwm.folders import require_unused
from vtwm.report.page import write_page


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="vtwm report", description="Write one HTML page, which needs no other file and no network."
    )
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="FOLDER", help="runs or other results, or folders of them")
    add("--out", type=Path, required=True, metavar="FILE.html")
    add("--title", default="vtwm report")
    add("--overwrite", action="store_true", help="replace the page if it exists")
    args = parser.parse_intermixed_args(argv)
    if args.out.suffix.lower() not in (".html", ".htm") or args.out.is_dir():
        raise InputError(f"--out must name an .html file, not {args.out}")
    if not args.overwrite:
        require_unused(args.out)
    count = write_page(args.folders, args.out, args.title)
    print(f"Wrote {args.out}: {count} results, {args.out.stat().st_size / 1e6:.1f} MB.")
