"""Seeded processes with known faults, for the demo, for trials and for tests."""
