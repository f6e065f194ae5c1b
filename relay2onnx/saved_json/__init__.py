"""Reads the JSON of `tvm.ir.save_json` into the syntax tree that the text parser gives."""
