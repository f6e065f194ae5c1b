"""Starts a model on the provider that was asked for, or says why not."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import onnxruntime
from onnxruntime import InferenceSession

from ir2onnx.error_handling import reinstall_hint
from ir2onnx.metadata import has_large_load_peak, has_split_states
from ir2onnx.options import SessionOptions
from ir2onnx.sessions import cuda_graphs
from ir2onnx.sessions.data_file_check import check_pair
from ir2onnx.sessions.engine import Engine, HostEngine
from ir2onnx.sessions.heap import trim_heap
from ir2onnx.sessions.in_place import InPlaceEngine
from ir2onnx.sessions.io_binding import BoundEngine, ReplayEngine
from ir2onnx.sessions.runtime import FAILURES, RELEASE, explanation, running
from irsource.arrays import Array
from irsource.errors import Diagnostics, SourceError
from irsource.paths import native_path

# Failures reach us as exceptions, so the runtime need not print them too.
FATAL_ONLY = 4
_EXPANSION_FAILURES: tuple[type[Exception], ...] = (OSError, *FAILURES)


@dataclass(frozen=True)
class Provider:
    name: str
    device: str
    remedy: str


PROVIDERS = {
    "cpu": Provider(
        "CPUExecutionProvider",
        "cpu",
        f"this is ONNX Runtime {onnxruntime.__version__}; upgrade it, or convert again, "
        "which prints the release that the model needs and the flags for older ones",
    ),
    "cuda": Provider(
        "CUDAExecutionProvider",
        "cuda",
        f"it needs an NVIDIA GPU and driver; run {reinstall_hint('onnxruntime-gpu[cuda,cudnn]')}",
    ),
    "coreml": Provider(
        "CoreMLExecutionProvider",
        "cpu",
        "it needs macOS 12 or later, where `pip install onnxruntime` includes it",
    ),
}


class EngineMaker(Protocol):
    def __call__(self, states: Sequence[str], in_place: Collection[str] = ()) -> Engine: ...


@dataclass(frozen=True)
class Started:
    """`engine` takes the names of the graph's states, and of those that may be written in place."""

    session: InferenceSession
    engine: EngineMaker
    # An engine on the host keeps nothing between runs but the states.
    is_on_host: bool = False


def require_provider(name: str) -> None:
    provider = PROVIDERS[name]
    if provider.name not in onnxruntime.get_available_providers():
        raise SourceError(f"this onnxruntime has no {name} provider", hint=provider.remedy)


def start(path: Path, options: SessionOptions, diagnostics: Diagnostics) -> Started:
    require_provider(options.provider)
    # Windows cannot delete the expanded weights while a session maps them.
    if os.name != "posix" or not has_large_load_peak(path):
        return _start(path, options, diagnostics)
    from ir2onnx.sessions.expansion import write_expanded

    check_pair(path)
    with TemporaryDirectory(prefix="ir2onnx-") as scratch:
        expanded = Path(scratch, "model.onnx")
        try:
            write_expanded(path, expanded)
        except _EXPANSION_FAILURES as error:
            diagnostics.warn(
                "loading takes more memory, as the weights could not be expanded "
                f"in a temporary file: {explanation(error)}",
                hint="if the disk is full, set TMPDIR to a folder with more room",
            )
        else:
            return _start(expanded, options, diagnostics)
    return _start(path, options, diagnostics)


def _start(path: Path, options: SessionOptions, diagnostics: Diagnostics) -> Started:
    if options.provider == "cuda":
        with cuda_graphs.DEVICE.shared():
            return _start_cuda(path, options, diagnostics)
    if options.provider == "coreml":
        session = _session(path, options, {"ModelFormat": "MLProgram"})
        _report_cpu_nodes(session, options, frozenset(), diagnostics)
    else:
        session = _session(path, options, {})
    return Started(session, partial(_host_engine, session), is_on_host=True)


def _start_cuda(path: Path, options: SessionOptions, diagnostics: Diagnostics) -> Started:
    """Take the most that the graph allows: a CUDA graph, else every node on the GPU, else most."""
    from ir2onnx.sessions.placement import placement_of

    onnxruntime.preload_dlls()
    placement, device = placement_of(path), PROVIDERS["cuda"].device
    settings = {"use_tf32": str(int(options.tf32))}
    # A replay is one event to the profiler.
    if placement.replayable and not options.profile and cuda_graphs.are_allowed(RELEASE):
        with suppress(SourceError):
            session = _session(path, options, settings | {"enable_cuda_graph": "1"}, whole=True)
            return Started(session, partial(ReplayEngine, session, device))
    try:
        session = _session(path, options, settings, whole=True)
    except SourceError:
        session = _session(path, options, settings)
        _report_cpu_nodes(session, options, placement.shape_nodes, diagnostics)
    if placement.bindable:
        return Started(session, partial(BoundEngine, session, device))
    return Started(session, partial(_host_engine, session, lock=cuda_graphs.DEVICE.shared))


def _session(
    path: Path, options: SessionOptions, settings: Mapping[str, str], whole: bool = False
) -> InferenceSession:
    """With `whole`, a node that the provider does not take is an error."""
    provider, config = PROVIDERS[options.provider], onnxruntime.SessionOptions()
    config.log_severity_level = FATAL_ONLY
    config.intra_op_num_threads = options.threads or 0
    # A decoder's shapes change at each step, so a memory plan would never be used again.
    config.enable_mem_pattern = not has_split_states(path)
    config.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(whole)))
    if options.provider != "cpu":
        config.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if not options.spinning:
        config.add_session_config_entry("session.force_spinning_stop", "1")
    if options.profile:
        config.enable_profiling, config.profile_file_prefix = (
            True,
            str(native_path(options.profile)),
        )
    try:
        session = InferenceSession(
            native_path(path),
            config,
            providers=[(provider.name, dict(settings))],
            enable_fallback=False,
        )
    except FAILURES as error:
        raise SourceError(
            f"ONNX Runtime could not load the model on {options.provider}: {explanation(error)}",
            hint=provider.remedy,
        ) from None
    trim_heap()
    session.disable_fallback()
    if provider.name not in session.get_providers():
        raise SourceError(f"the {options.provider} provider did not start", hint=provider.remedy)
    return session


def _report_cpu_nodes(
    session: InferenceSession,
    options: SessionOptions,
    harmless: frozenset[str],
    diagnostics: Diagnostics,
) -> None:
    if not hasattr(session, "get_provider_graph_assignment_info"):  # New in ONNX Runtime 1.24.
        diagnostics.warn(
            f"the {options.provider} provider may leave nodes to the CPU",
            hint="ONNX Runtime 1.24 and later can say which",
        )
        return
    parts = session.get_provider_graph_assignment_info()
    left = Counter(
        node.op_type
        for part in parts
        if part.ep_name != PROVIDERS[options.provider].name
        for node in part.get_nodes()
        if node.name not in harmless
    )
    if left:
        listed = ", ".join(f"{count} {op}" for op, count in left.most_common())
        diagnostics.warn(
            f"the {options.provider} provider leaves these nodes to the CPU: {listed}",
            hint=f"--target {options.provider} and --input-shape keep the most on the device",
        )


def _host_engine(
    session: InferenceSession,
    states: Sequence[str],
    in_place: Collection[str] = (),
    lock: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Engine:
    if in_place:
        return InPlaceEngine(session, states, in_place)
    names = [output.name for output in session.get_outputs()]

    def compute(feeds: Mapping[str, Array], diagnostics: Diagnostics) -> dict[str, Array]:
        with lock(), running() as options:
            return dict(zip(names, session.run(None, dict(feeds), options), strict=True))

    return HostEngine(compute, states)
