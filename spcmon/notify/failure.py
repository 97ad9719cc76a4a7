"""The error of a delivery that did not go through."""


class DeliveryError(Exception):
    """Its text holds no secret, so it may be logged and shown."""


class PartialDeliveryError(DeliveryError):
    """Some of a URL's recipients have the message, and would get it twice from a retry."""
