"""What both source formats need: text, places, diagnostics, operator tables and weights."""
