"""The live lab, and the private socket through which other commands reach it."""
