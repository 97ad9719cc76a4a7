"""From a channel's points to named pattern alarms."""
