#!/usr/bin/env python
"""Time each feature through the interface that users call. Run it on an idle machine."""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from hoi_d2.errors import plain_errors

USUAL_PARTS = "prediction", "media", "paper", "live", "evaluation", "readers"
LONG_PARTS = "clips", "scenes", "search", "runtimes", "training", "memory", "long_watch"


def print_rows(part: str, data: Path) -> None:
    for row in import_module(f"benchmarks.{part}").run(data):
        value = f"{row['value']:,.0f}" if row["value"] >= 100 else f"{row['value']:.3g}"
        print(f"| {row['name']} | {value} {row['unit']} | {row['target'] or ''} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_mutually_exclusive_group()
    every = USUAL_PARTS + LONG_PARTS
    parts.add_argument("--only", nargs="+", choices=every, default=USUAL_PARTS)
    parts.add_argument("--all", dest="only", action="store_const", const=every, help="takes hours")
    data = os.environ.get("HOI_D2_TEST_DATA")
    parser.add_argument(
        "--data", type=Path, default=data, required=not data, help="see docs/install.md"
    )
    args = parser.parse_args()
    print("| Measure | Result | Target |\n|---|---|---|", flush=True)
    for part in args.only:
        # A process each, so that no part inherits another's threads or memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(print_rows, part, args.data).result()


if __name__ == "__main__":
    with plain_errors():
        main()
