"""Running trials: a stack, a load and faults, brought together."""
