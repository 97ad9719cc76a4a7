from tests.notify.servers import mailbox, webhook

__all__ = ["mailbox", "webhook"]
