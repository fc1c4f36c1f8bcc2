"""What the gate runs in a clone of scalelab."""
