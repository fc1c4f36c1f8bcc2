"""Load from wrk: a seeded plan goes in, and a log of what happened comes out."""
