"""What the shop must never do, found from what clients were told and what the stores held."""
