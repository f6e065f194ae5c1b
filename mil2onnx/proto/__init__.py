"""The reader of Core ML's protobuf, as found in `model.mlmodel`."""
