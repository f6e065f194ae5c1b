"""Run cases through ONNX Runtime's real CUDA provider, on a machine without a GPU.

    python -m tools.dry_cuda CASES... [-k PATTERN]

The CUDA libraries are replaced by idle_gpu.c. So the provider places nodes, checks their inputs,
binds tensors and captures graphs, but computes nothing. A case fails if it does not run, or if
`convert` did not foresee which operators fall to the CPU. Expect that of a case whose computed
values become sizes or indices.

Needs Linux, cc, nm, and `pip install onnxruntime-gpu nvidia-cuda-runtime nvidia-cuda-crt`, the
last two for their headers. CASES are as for verify_cases.py.
"""

from __future__ import annotations

import argparse
import ctypes
import io
import json
import multiprocessing
import re
import subprocess
import sys
import sysconfig
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime

from ir2onnx.commands import main as ir2onnx
from tools.verify_cases import find_cases

PROVIDER = Path(onnxruntime.__file__).parent / "capi/libonnxruntime_providers_cuda.so"
HEADERS = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")
CUDNN = "libcudnn.so.9"


def imports() -> dict[str, set[str]]:
    """The functions that the provider needs, by library. It looks up cuDNN's by name."""
    listed = subprocess.check_output(["nm", "-D", "--undefined-only", PROVIDER], text=True)
    names = re.findall(rb"(?<=\0)cudnn[A-Z]\w*(?=\0)", PROVIDER.read_bytes())
    found = {CUDNN: {name.decode() for name in names}, "libcurand.so.10": set()}
    for name, library in re.findall(r" U ((?:__)?cu\w+)(?:@(\S+))?", listed):
        found.setdefault(library or "libcuda.so.1", set()).add(name)
    return found


def succeeding(name: str) -> str:
    if name.endswith(("String", "Name")) and not name.startswith("cuGet"):
        return f'const char *{name}(void) {{ return "refused by the idle GPU"; }}\n'
    if "Create" in name or name == "cudaGraphInstantiate":
        return f"int {name}(void **made) {{ *made = malloc(1); return 0; }}\n"
    return f"int {name}(void) {{ return 0; }}\n"


def load_idle_gpu(folder: Path) -> None:
    written, libraries = Path(__file__).with_name("idle_gpu.c").read_text(), imports()
    missing = sorted(name for names in libraries.values() for name in names)
    source, exports = folder / "gpu.c", folder / "exports"
    source.write_text(written + "".join(succeeding(n) for n in missing if f"{n}(" not in written))
    for library, names in libraries.items():
        exports.write_text(f"{library} {{ global: {'; '.join(names) or 'none'}; local: *; }};")
        flags = [f"-I{HEADERS}", f"-Wl,-soname,{library},--version-script={exports}"]
        subprocess.check_call(["cc", "-shared", "-fPIC", *flags, source, "-o", folder / library])
        ctypes.CDLL(str(folder / library))
    onnxruntime.preload_dlls = lambda: None  # It would load the real ones.


def messages(*words: str) -> str:
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        ir2onnx([*words, "--json"])
    report = json.loads(printed.getvalue())
    if errors := report.get("errors"):
        raise RuntimeError(errors[0]["message"])
    return "\n".join(warning["message"] for warning in report["warnings"])


def fault(folder: Path) -> str | None:
    case = json.loads((folder / "case.json").read_text("utf-8"))
    inputs = min(folder.glob("inputs*.npz")).name
    with chdir(folder), TemporaryDirectory() as scratch:
        model, flags = f"{scratch}/model.onnx", ["--target", "cuda", *case.get("args", [])]
        try:
            converting = messages("convert", case["source"], "-o", model, *flags)
            running = messages("run", model, "--provider", "cuda", "--inputs", inputs)
        except RuntimeError as error:
            return str(error)
    foreseen = set(re.findall(r"will leave (\w+) to the CPU", converting))
    left = set(re.findall(r"\d (\w+)", " ".join(re.findall(r"nodes to the CPU: (.*)", running))))
    return None if foreseen == left else f"foreseen {sorted(foreseen)}, on the CPU {sorted(left)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="+", type=Path, metavar="CASES")
    parser.add_argument("-k", default="", help="only cases whose name matches this pattern")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        load_idle_gpu(Path(scratch))
        found = [case for suite in options.suites for case in find_cases(suite, scratch)]
        cases, passed = [case for case in found if re.search(options.k, case.name)], 0
        # The idle GPU frees no memory, so each process serves only a few cases.
        with multiprocessing.get_context("fork").Pool(maxtasksperchild=20) as pool:
            for case, problem in zip(cases, pool.imap(fault, cases), strict=True):
                passed += problem is None
                if problem:
                    print(f"{case.name}: {problem:.200}", flush=True)
    print(f"{passed} of {len(cases)} pass")
    return 0 if cases and passed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
