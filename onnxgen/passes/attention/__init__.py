"""Matches attention and fuses it into one pseudo-op."""
