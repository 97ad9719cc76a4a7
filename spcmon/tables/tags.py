"""Columns that were left out of a run, but whose names suggest that they describe its channels."""

from collections.abc import Mapping

from spcmon.tables import vocabulary as words

QUALITY_CODE = "a quality code"


def likely_tags(left_out: Mapping[str, str]) -> dict[str, str]:
    """The first that may serve as each of the settings `context` and `running`."""
    found: dict[str, str] = {}
    for setting, names in (("context", words.PRODUCT), ("running", words.LINE_STATE)):
        for column, why in left_out.items():
            if why != QUALITY_CODE and names.fullmatch(words.key(column)):
                found.setdefault(setting, column)
    return found
