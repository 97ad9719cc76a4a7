"""`spcmon teach-group`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from spcmon.cli import options
from spcmon.cli.startup import import_libraries


def teach_group(
    files: options.Files,
    config: Annotated[Path, Option(help="The plant's YAML config, with its groups.")],
    labels: Annotated[
        Path, Option(help="A CSV of channel,start_row,end_row,pattern; a channel is a group.")
    ],
    model: Annotated[Path, Option(help="The model to add to, or to create.")],
) -> None:
    """Teach groups of channels their faults, from labelled spans of a recorded run."""
    import_libraries()

    from spcmon.config.load import load_config
    from spcmon.patterns.model import Model
    from spcmon.study.teaching import teach_groups

    before = Model.read(model) if model.exists() else Model()
    after, spans = teach_groups(files, load_config(config), labels, before)
    after.write(model)
    print(f"Taught {spans} span{'s' * (spans != 1)} to {model}.")
