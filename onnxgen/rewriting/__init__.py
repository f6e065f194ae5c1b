"""Rewrite rules and the driver that applies them."""
