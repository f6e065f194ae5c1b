"""Checks a conversion against the interpreter or a recording, and finds where it goes wrong."""
