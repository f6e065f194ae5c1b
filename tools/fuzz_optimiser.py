"""Check more random programs than the tests do: python -m tools.fuzz_optimiser 1000 5000"""

from __future__ import annotations

import argparse
import sys
import tempfile
from bisect import bisect_left
from pathlib import Path
from shutil import copytree

from tests.support.agreement import FORMATS, Case
from tests.support.random_programs import MOTIFS, TANGLES

MOST_REWRITES = 4096


def fault(case: Case, options: dict[str, object]) -> str | None:
    try:
        case.check(options, names=True)
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:300]}"
    return None


def culprit(case: Case, options: dict[str, object]) -> str:
    """The first rewrite after which the model is wrong."""

    def fails(limit: int) -> bool:
        return fault(case, {**options, "rewrite_limit": limit}) is not None

    limit = bisect_left(range(MOST_REWRITES), True, key=fails)
    if limit == 0:
        return "without any rewrite"
    try:
        rewrite = case.model({**options, "rewrite_limit": limit}).compiled.rewrites[-1]
    except Exception:
        return f"at rewrite {limit}"
    return f"at rewrite {limit}, {rewrite.rule} of {rewrite.site.name if rewrite.site else '?'}"


def report(seed: int, source_format: str, folder: Path, tangles: bool) -> str | None:
    try:
        case = Case(seed, source_format, folder, TANGLES if tangles else MOTIFS)
    except Exception as error:
        return f"cannot be read or interpreted: {type(error).__name__}: {str(error)[:300]}"
    optimized = case.settings[1:]
    for options in [optimized[seed % len(optimized)]] if tangles else case.settings:
        if found := fault(case, options):
            return f"{options} {culprit(case, options)}: {found}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds to try, each in both formats")
    parser.add_argument("--keep", type=Path, help="a folder for the programs that fail")
    parser.add_argument(
        "--tangles",
        action="store_true",
        help="only small graphs that reuse their operands, each for one target, which is quicker",
    )
    arguments, failures = parser.parse_args(), 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        for source_format in FORMATS:
            with tempfile.TemporaryDirectory() as name:
                if found := report(seed, source_format, Path(name), arguments.tangles):
                    print(f"{source_format} {seed}: {found}", flush=True)
                    failures += 1
                    if arguments.keep:
                        copytree(
                            name, arguments.keep / f"{source_format}-{seed}", dirs_exist_ok=True
                        )
    print(f"{failures} of {arguments.count * len(FORMATS)} programs failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
