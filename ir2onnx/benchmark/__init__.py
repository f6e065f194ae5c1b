"""Measuring a model: time, memory, and where the time goes."""
