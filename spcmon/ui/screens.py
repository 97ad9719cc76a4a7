"""Screens as a plant declares them: one YAML file each, named after its URL."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo

from spcmon.config.document import Node, read_document
from spcmon.config.layout import Length
from spcmon.config.messages import explain
from spcmon.errors import InputError, suggestion
from spcmon.fields import Section, Text

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a checkout has it at the top.
SHIPPED = next(f for top in (_PACKAGE, _PACKAGE.parent) if (f := top / "dashboards").is_dir())
RESERVED = frozenset(
    {"alarm", "alarms", "api", "assets", "categories", "category", "channel", "health"}
    | {"event", "handover", "healthz", "login", "logout", "metrics", "news"}
)


class _Panel(Section):
    title: str = ""
    channels: tuple[Text, ...] = ()  # names or wildcards; none means all of the screen's


class TilesPanel(_Panel):
    type: Literal["tiles"]
    most: int = Field(60, ge=1, le=240)


class ChartPanel(_Panel):
    """The control chart of the worst of its channels."""

    type: Literal["chart"]
    window: Length | None = None


class AlarmsPanel(_Panel):
    type: Literal["alarms"]
    most: int = Field(10, ge=1, le=100)


class AndonPanel(_Panel):
    type: Literal["andon"]


Panel: TypeAlias = TilesPanel | ChartPanel | AlarmsPanel | AndonPanel


def _known_line(name: str, info: ValidationInfo) -> str:
    if name not in (lines := info.context or ()):
        remedy = suggestion(name, lines, "add it to the config, or remove it")
        raise ValueError(f'the config has no line "{name}"; {remedy}')
    return name


class Screen(Section):
    title: Text
    order: int = 50
    lines: tuple[Annotated[Text, AfterValidator(_known_line)], ...] = ()
    one_line: bool = False
    wall: bool = False
    panels: tuple[Annotated[Panel, Field(discriminator="type")], ...] = Field(
        min_length=1, max_length=20
    )


def load_screens(folder: Path | None, lines: Collection[str] = ()) -> dict[str, Screen]:
    """The shipped screens and the plant's, which replace those of the same name, in order."""
    if folder and not folder.is_dir():
        raise InputError(folder, "this is not a folder of screens", "check dashboard.screens")
    paths = [path for place in (SHIPPED, folder) if place for path in sorted(place.iterdir())]
    screens: dict[str, Screen] = {}
    errors: list[InputError] = []
    for path in paths:
        if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith("."):
            try:
                screens[path.stem] = _load(path, lines, errors)
            except* InputError as failure:
                errors += [error for error in failure.exceptions if isinstance(error, InputError)]
    if errors:
        raise ExceptionGroup("some screens cannot be used", errors)
    return dict(sorted(screens.items(), key=lambda entry: entry[1].order))


def _load(path: Path, lines: Collection[str], errors: list[InputError]) -> Screen:
    if path.stem in RESERVED or not re.fullmatch(r"[A-Za-z0-9][\w-]*", path.stem, re.ASCII):
        remedy = "rename the file, with letters, digits and dashes, unlike any built-in page"
        raise InputError(path, f'"{path.stem}" cannot be the URL of a screen', remedy)
    root = read_document(path, errors)
    try:
        return Screen.model_validate(_plain(root), context=lines)
    except ValidationError as failure:
        raise ExceptionGroup(str(path), list(_explained(failure, root, path))) from None


def _plain(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(child) for key, child in node.value.items()}
    return [_plain(child) for child in node.value] if isinstance(node.value, list) else node.value


def _explained(failure: ValidationError, root: Node, path: Path) -> Iterator[InputError]:
    errors = failure.errors()[:100]
    for error in errors:
        if error["type"] == "too_short" and len(errors) > 1:
            continue  # the list is short only of the items that were refused
        keys, problem, remedy = explain(error, root)
        if error["type"] == "extra_forbidden":
            problem, remedy = "there is no such setting", "see the screens in docs/dashboard.md"
        along = root.along(keys)
        line = along[-1][1].line if along else 1
        named = next((f"{key}: " for key, _ in reversed(along) if isinstance(key, str)), "")
        yield InputError(f"{path}:{line}", f"{named}{problem}", remedy)
