"""A plant's YAML file: reading it, checking it, and turning it into settings."""
