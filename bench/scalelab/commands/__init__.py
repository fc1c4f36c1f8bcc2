"""What each command does. `scalelab.cli` imports one only when it is called."""
