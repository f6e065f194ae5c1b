#!/usr/bin/env python3
"""Runs ir2onnx from a checkout: `python cli.py convert SOURCE`."""

from ir2onnx.commands import main

if __name__ == "__main__":
    raise SystemExit(main())
