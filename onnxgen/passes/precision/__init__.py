"""Changes the type of the arithmetic to fp32 or fp16, and plans which layers lose precision.

`int8_planning` and `fp16_planning` run while the graph is still exact. They take `statistics` if
there are samples, and offer `groups` of layers to the accuracy budget in `onnxgen/calibration`.
"""
