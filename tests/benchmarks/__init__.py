"""Measurements of the real service. `python -m tests.benchmarks --help` lists them."""
