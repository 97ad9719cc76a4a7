"""Named categories, as a file that moves between channels, runs and plants."""

from pathlib import Path

from spcmon.records import Category


class Model:
    def to_json(self) -> str:
        return '{"version": 1, "categories": []}'

    @classmethod
    def from_json(cls, text: str, place: object = "model") -> "Model":
        return cls()

    @classmethod
    def read(cls, path: Path) -> "Model":
        return cls.from_json(path.read_text("utf-8"), path)

    @property
    def categories(self) -> list[Category]:
        return []
