"""The shop's own rows of the dashboard, its alerts and its terminal view."""
