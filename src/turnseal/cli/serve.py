"""turnseal serve"""

import os
from pathlib import Path

import click

from turnseal.cli import options


@click.command()
@options.config
@options.store
@click.option("--upstream", metavar="URL", help="The model's base URL, ending in /v1.")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=8787, show_default=True)
@click.option("--workers", type=click.IntRange(1, 256), default=1, show_default=True)
def serve(
    config: Path | None, store: str | None, upstream: str | None, host: str, port: int, workers: int
) -> None:
    """Run the gateway and the HTTP API."""
    from turnseal.server import serve as server

    chosen = server.Options(str(config) if config else None, store, upstream)
    server.check_address(host, port)
    if 0 < len(os.environ.get("TURNSEAL_API_KEY", "")) < 16:
        click.echo(
            "TURNSEAL_API_KEY is short enough to guess: use 16 characters or more.", err=True
        )
    with chosen.guard() as guard:
        guard.core.store.check()
        settings = guard.core.config
        if workers > 1 and guard.core.store.keys.path is None:
            raise click.UsageError("Workers can't share a store in memory. Name a file.")
        if key := server.first_key(guard):
            click.echo(f"Application key, shown only this once: {key}")
        if settings.mode == "observe":
            click.echo("Observe mode: decisions are recorded, and NOTHING IS STOPPED.")
        for note in guard.core.screen.scanners.unsupported if guard.core.screen else ():
            click.echo(f"Note: {note}", err=True)
        if not settings.server.upstream:
            click.echo("No --upstream: serving the API without the gateway.")
        click.echo(f"Starting on http://{host}:{port}/v1")
        server.serve(guard, chosen, host=host, port=port, workers=workers)


COMMANDS = [serve]
