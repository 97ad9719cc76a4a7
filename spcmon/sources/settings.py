"""Each source's settings. Checking them imports no connector library and connects to nothing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
)


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")) / path.expanduser()


LocalPath = Annotated[Path, AfterValidator(_beside_config)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(ge=0.01, le=86400)]
Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class SourceSettings(Section):
    label: Text | None = Field(None, alias="name")
    """What the source is called in alarms, and what its position is stored under."""
    prefix: str = ""
    """Put before the name of each of its channels."""
    max_channels: int = Field(20_000, ge=1)
    """Samples of further channels are rejected."""

    type: str

    @property
    def place(self) -> str:
        """Where the samples come from, without any secret."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return self.label or f"{self.type} {self.place}"

    def conceal(self, text: str) -> str:
        """`text` without this source's secrets, which libraries may quote in their errors."""
        for secret in filter(None, self._secrets()):
            text = text.replace(secret, "***")
        return text

    def _secrets(self) -> Iterator[str]:
        return (value.get_secret_value() for _, value in self if isinstance(value, SecretStr))


class FileSettings(SourceSettings):
    type: Literal["file"]
    path: LocalPath

    @property
    def place(self) -> str:
        return self.path.name


class StdinSettings(SourceSettings):
    type: Literal["stdin"]

    @property
    def place(self) -> str:
        return "standard input"


class MqttSettings(SourceSettings):
    type: Literal["mqtt"]
    host: Text = "127.0.0.1"
    port: Port = 1883
    topics: tuple[Text, ...] = Field(min_length=1)

    @property
    def place(self) -> str:
        return f"{self.host}:{self.port}"
