"""NumPy arithmetic that both interpreters need. The lowering never uses it."""
