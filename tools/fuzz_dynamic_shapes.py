"""Make more random programs dynamic: python -m tools.fuzz_dynamic_shapes 1000 500"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.agreement import FORMATS
from tests.support.dynamic_programs import KINDS, DynamicCase


def verdict(seed: int, kind: str) -> str:
    source_format = FORMATS[seed % len(FORMATS)]
    with tempfile.TemporaryDirectory() as folder:
        try:
            case = DynamicCase(seed, source_format, kind, Path(folder))
            case.check()
        except Exception as error:
            print(f"{kind} {seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
            return "failed"
    return "refused" if case.refusal else "right"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds to try for each kind")
    parser.add_argument("--kind", choices=KINDS, action="append")
    arguments, failures = parser.parse_args(), 0
    seeds = range(arguments.first, arguments.first + arguments.count)
    for kind in arguments.kind or KINDS:
        counts = Counter(verdict(seed, kind) for seed in seeds)
        print(f"{kind}: {', '.join(f'{count} {name}' for name, count in counts.most_common())}")
        failures += counts["failed"]
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
