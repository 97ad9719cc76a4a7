"""When a delivery counts as failed, and its errors."""

PATIENCE = 30.0  # seconds for which a server may leave each step unanswered


class DeliveryError(Exception):
    """Its text holds no secret, so it may be logged and shown."""


class PartialDeliveryError(DeliveryError):
    """Some of a URL's recipients have the message, and would get it twice from a retry."""
