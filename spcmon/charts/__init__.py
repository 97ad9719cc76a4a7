"""Classical control charts, their rules, and process capability."""
