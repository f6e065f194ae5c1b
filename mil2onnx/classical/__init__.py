"""Reads the classical models of Core ML: trees, linear models, SVMs, neighbours and features."""
