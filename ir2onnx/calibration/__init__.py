"""Reads the samples of --calibrate, and runs models on them for the compiler."""
