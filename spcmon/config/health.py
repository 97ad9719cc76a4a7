"""The `health` section of a config."""

from spcmon.fields import Port, Section, Text


class HealthSettings(Section):
    host: Text = "127.0.0.1"
    """The address to listen on. There is no sign-in, and the metrics name the sources."""
    port: Port
