"""The services that the shop calls, each a process of its own with fault switches on a private socket."""
