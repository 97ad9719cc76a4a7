"""`spcmon notify`"""

from pathlib import Path
from typing import Annotated

import typer

from spcmon.errors import InputError


def notify(
    config: Annotated[Path, typer.Argument(help="The plant's YAML file.")],
    route: Annotated[
        list[str] | None, typer.Option(help="Test only this route. May be given several times.")
    ] = None,
) -> None:
    """Send a test message on each notification route."""
    from spcmon.config.load import load_config
    from spcmon.notify.delivery import deliver_test
    from spcmon.notify.failure import DeliveryError

    routes = {known.name: known for known in load_config(config).notifications}
    if not routes:
        raise InputError(config, "there is nothing to test", "add a route under `notifications`")
    for name in set(route or ()) - routes.keys():
        raise InputError("--route", f'there is no route "{name}"', f"use {', '.join(routes)}")

    failed = False
    for name in route or routes:
        try:
            deliver_test(routes[name])
        except DeliveryError as error:
            typer.echo(f"{name}: failed: {error}", err=True)
            failed = True
        else:
            typer.echo(f"{name}: sent")
    raise typer.Exit(1 if failed else 0)
