"""From recorded traffic to an experiment file."""
