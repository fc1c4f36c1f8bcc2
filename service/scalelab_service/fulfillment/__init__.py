"""The fulfillment gateway: asks a partner to ship, and never tells a client more than it knows."""
