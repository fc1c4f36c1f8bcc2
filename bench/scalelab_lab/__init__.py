"""The lab: the shop as a system under test, with its experiments, checkers, mocks, gate suite and dashboard."""
