"""Reads Relay text, of every release, into a syntax tree."""
