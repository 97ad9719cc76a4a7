import pytest

from tests.notify.servers import mail_server, web_server


@pytest.fixture
def mailbox():
    with mail_server() as server:
        yield server


@pytest.fixture
def webhook():
    with web_server() as server:
        yield server
