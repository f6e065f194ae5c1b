"""Runs the compiler's trial models on calibration samples, with ONNX Runtime on the CPU."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnxruntime

from ir2onnx.progress import Progress
from ir2onnx.sessions.feeds import zero_states
from ir2onnx.sessions.heap import trim_heap
from ir2onnx.sessions.providers import FATAL_ONLY, PROVIDERS
from ir2onnx.sessions.runtime import port_of, running
from irsource.array_spool import ArraySpool
from irsource.arrays import Array
from irsource.errors import located
from irsource.frontend import Port
from irsource.split_states import split_arrays
from onnxgen.calibration.samples import Run, Runnable

# A first run that is shorter than this is repeated, since it is mostly spent on warming up.
_WARM_UP_SECONDS = 0.5


class RuntimeSamples:
    """Each sample runs on its own: a state that it does not give starts at zero."""

    def __init__(self, samples: ArraySpool, ports: Sequence[Port], progress: Progress) -> None:
        self._samples, self._ports, self._progress = samples, ports, progress

    def __len__(self) -> int:
        return len(self._samples)

    def shapes(self, index: int) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self._samples[index].items()}

    def run(self, model: Runnable, indices: Sequence[int], purpose: str) -> Iterator[Run]:
        self._progress(purpose, 0, len(indices))
        session = _session(model)
        for done, index in enumerate(indices):
            self._progress(purpose, done, len(indices))
            given = self._samples[index]
            arrays = split_arrays(zero_states(self._ports, given) | given, model.split_states)
            ports = map(port_of, session.get_inputs())
            feeds = {port.name: arrays[port.name].astype(port.dtype, copy=False) for port in ports}
            with located(None, f"calibration sample {index}"):
                run = _timed(session, model.outputs, feeds)
                if done == 0 and run.seconds < _WARM_UP_SECONDS:
                    run = _timed(session, model.outputs, feeds)
            yield run


def _timed(
    session: onnxruntime.InferenceSession, names: Sequence[str], feeds: dict[str, Array]
) -> Run:
    with running() as options:
        start = time.perf_counter()
        outputs = session.run(list(names), feeds, options)
        return Run(dict(zip(names, outputs, strict=True)), time.perf_counter() - start)


def _session(model: Runnable) -> onnxruntime.InferenceSession:
    """The weights are handed over in memory, as the external data of a model that has no file."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.model)
    for tensor in proto.graph.initializer:
        if tensor.name in model.weights:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="memory")
    arrays = [np.ascontiguousarray(weight.load()) for weight in model.weights.values()]
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in arrays]
    config = onnxruntime.SessionOptions()
    config.log_severity_level = FATAL_ONLY
    config.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if values:
        config.add_external_initializers(list(model.weights), values)
    with running():
        session = onnxruntime.InferenceSession(
            proto.SerializeToString(), config, [PROVIDERS["cpu"].name]
        )
    del arrays, values  # The session has copied them.
    trim_heap()
    return session
