"""Frees a batch, length, height or width that the source fixes, by rebuilding the lowered graph."""
