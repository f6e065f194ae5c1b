"""The reader of MIL text, as found in `model.mil`."""
