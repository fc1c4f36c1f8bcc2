"""HAProxy: its configuration from a typed value, and its runtime socket."""
