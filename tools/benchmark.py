#!/usr/bin/env python
"""Time each feature through the interface that users call. Run it on an idle machine."""

import argparse
import os
from importlib import import_module
from pathlib import Path

from hoi_d2.errors import plain_errors

PARTS = "prediction", "training", "evaluation", "media", "memory"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    data = os.environ.get("HOI_D2_TEST_DATA")
    parser.add_argument(
        "--data", type=Path, default=data, required=not data, help="see docs/speed.md"
    )
    args = parser.parse_args()
    print("| Measure | Result | Target |\n|---|---|---|")
    for part in args.only:
        for row in import_module(f"benchmarks.{part}").run(args.data):
            value = f"{row['value']:,.0f}" if row["value"] >= 100 else f"{row['value']:.3g}"
            print(f"| {row['name']} | {value} {row['unit']} | {row['target'] or ''} |", flush=True)


if __name__ == "__main__":
    with plain_errors():
        main()
