"""The benchmarks behind docs/speed.md. Each part returns one table."""
