"""The harness: runs experiments against a real stack, and judges what they measured."""
