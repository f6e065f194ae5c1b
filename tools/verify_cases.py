"""Run `ir2onnx verify` on acceptance cases, each with its own inputs and flags.

    python tools/verify_cases.py CASES... [-k PATTERN] [--args="--precision fp16"]

CASES are case folders, folders of them, or .tar.xz archives. A case holds `case.json`, with its
`source` and `args`, and `inputs*.npz` with `expected*.npz`. All run in this one process.
"""

from __future__ import annotations

import argparse
import io
import json
import re
import shlex
import sys
import tarfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from ir2onnx.commands import main as ir2onnx


def find_cases(suite: Path, scratch: str) -> list[Path]:
    if suite.is_file():
        with tarfile.open(suite) as archive:
            suite = Path(mkdtemp(dir=scratch))
            archive.extractall(suite, filter="data")
    return sorted(path.parent.resolve() for path in suite.rglob("case.json"))


def commands(folder: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    case = json.loads((folder / "case.json").read_text("utf-8"))
    words = ["verify", case["source"], *case.get("args", []), *shlex.split(options.args)]
    given = [] if options.samples else sorted(folder.glob("inputs*.npz"))
    if not given:
        yield words
    for inputs in given:
        expected = ["--expected", inputs.name.replace("inputs", "expected")]
        yield [*words, "--inputs", inputs.name, *(expected if options.expected else [])]


def passes(folder: Path, words: list[str], verbose: bool) -> bool:
    with chdir(folder), redirect_stdout(io.StringIO()) as log, redirect_stderr(log):
        status = ir2onnx(words)
    if status > 128:  # A signal, which the command has caught.
        sys.exit(status)
    if status or verbose:
        print(f"{folder.name}: exit {status}: {shlex.join(words)}\n{log.getvalue()}", flush=True)
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="+", type=Path, metavar="CASES")
    parser.add_argument("-k", default="", help="only cases whose name matches this pattern")
    parser.add_argument("-v", action="store_true", help="also print the checks that pass")
    parser.add_argument("--args", default="", help="more flags for verify")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--samples", action="store_true", help="use seeded inputs instead")
    mode.add_argument("--expected", action="store_true", help="compare with the recorded outputs")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        found = [case for suite in options.suites for case in find_cases(suite, scratch)]
        cases = [case for case in found if re.search(options.k, case.name)]
        passed = sum(
            all(passes(case, words, options.v) for words in commands(case, options))
            for case in cases
        )
    print(f"{passed} of {len(cases)} pass")
    return 0 if cases and passed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
