"""Where a process runs: starting and ending it, its ports, and what it uses."""
