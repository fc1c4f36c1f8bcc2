"""Microbenchmarks, measured with pyperf."""
