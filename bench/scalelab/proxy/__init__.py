"""The fault proxy, and the switches that it shares with any server that can be told to be slow or to fail."""
