"""From logs to figures, and from figures to verdicts. Nothing here does I/O."""
