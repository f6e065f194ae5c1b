"""When a CUDA graph may be used, and the lock that keeps other threads out of its capture."""

from __future__ import annotations

import os

from ir2onnx.sessions.shared_lock import SharedLock

# Up to 1.29 at least, a replay of Concat, Split or ScatterND reads a host buffer that the runtime
# may have reused (microsoft/onnxruntime#32121). This is the release that tools/dry_cuda.py checks.
FIRST_SAFE_RELEASE = (1, 32)


def are_allowed(release: tuple[int, ...]) -> bool:
    return release >= FIRST_SAFE_RELEASE and os.environ.get("IR2ONNX_CUDA_GRAPHS") != "0"


# ONNX Runtime captures in `cudaStreamCaptureModeGlobal`, where an allocation or a blocking copy on
# any thread of the process is an error. So a capture is exclusive, and other work is shared.
DEVICE = SharedLock()
