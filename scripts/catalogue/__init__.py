"""The gate's own benchmark: real runs on changes whose right verdict is known."""
