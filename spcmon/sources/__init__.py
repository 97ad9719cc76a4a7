"""Where samples come from: one module a connector, all listed in `table` and run by a `Feed`."""
