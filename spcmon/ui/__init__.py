"""The plant-floor dashboard: a Dash application that reads the store and submits commands."""
