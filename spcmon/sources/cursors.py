"""A cursor's values, on their way to the store and back to the database."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

KINDS: dict[str, Any] = {
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
}


def pack(value: Any) -> list[str] | None:
    return None if value is None else [type(value).__name__, str(value)]


def unpack(packed: list[str] | None) -> Any:
    return packed and KINDS.get(packed[0], str)(packed[1])


def raw(value: Any) -> Any:
    """Without a type, so that it goes back to the driver just as it came."""
    return sa.literal(value, sa.types.NullType())


def between(query: sa.Select[Any], cursor: Any, start: Any, end: Any) -> sa.Select[Any]:
    """From `start`, or from the beginning if that is None, up to but without `end`."""
    query = query.where(cursor < raw(end))
    return query if start is None else query.where(cursor >= raw(start))
