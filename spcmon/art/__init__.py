"""Adaptive resonance networks. They know nothing of process control."""
