"""The performance gate: two revisions, measured side by side."""
