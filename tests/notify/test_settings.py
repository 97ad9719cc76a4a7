import pytest
from pydantic import ValidationError

from tests.notify.plant import NOWHERE, routes
from tests.notify.servers import TOKEN


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({}, "either `url` or `mqtt`"),
        ({"url": NOWHERE, "mqtt": {}}, "either `url` or `mqtt`"),
        ({"url": f"pigeon://{TOKEN}"}, "not a URL that Apprise can use"),
        ({"url": f"slack://{TOKEN}"}, "not a URL that Apprise can use"),
        ({"url": ""}, "not a URL that Apprise can use"),
        ({"url": NOWHERE, "priorities": ["urgent"]}, "'critical'"),
        ({"url": NOWHERE, "areas": []}, "at least 1"),
        ({"mqtt": {}, "escalate_after": "5m"}, "every change at once"),
        ({"mqtt": {"topic": "alarms/#"}}, "name one topic"),
        ({"mqtt": {"password": TOKEN}}, "no username"),
    ],
)
def test_a_route_that_cannot_work_is_refused_without_its_secret(section, message, caplog):
    caplog.set_level(1)
    with pytest.raises(ValidationError) as caught:
        routes({"name": "lead"} | section)
    said = " ".join(error["msg"] for error in caught.value.errors())
    assert message in said
    assert TOKEN not in said + caplog.text


def test_two_routes_cannot_share_a_name():
    with pytest.raises(ValidationError, match='2 routes are called "lead"'):
        routes(*[{"name": "lead", "url": NOWHERE}] * 2)


def test_a_filter_of_one_value_needs_no_brackets():
    [route] = routes({"name": "lead", "url": NOWHERE, "priorities": "high", "areas": "Paint"})
    assert (route.priorities, route.areas) == (("high",), ("Paint",))
