"""A monitor: the loop from sources to store, and all that keeps it running."""
