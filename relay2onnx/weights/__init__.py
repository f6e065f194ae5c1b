"""Finds the tensors that a Relay program refers to, and stands in for those that are absent."""
