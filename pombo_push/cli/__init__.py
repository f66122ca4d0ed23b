"""The `pombo-push` command. Each command imports what it needs when it runs, so that all start quickly."""

from typing import Annotated

import typer

from pombo_push import __version__
from pombo_push.cli import data, doctor, keys, registrations, run, stream
from pombo_push.console import run_command

app = typer.Typer(
    help="A push relay for Pombo. Settings come from the environment, then from .env in this folder.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command()(keys.generate_keys)
app.command()(keys.info)
app.command()(doctor.doctor)
app.command()(doctor.health)
app.command()(registrations.stats)
app.command("list")(registrations.list_devices)
app.command()(registrations.events)
app.command()(registrations.delete)
app.command()(registrations.clean_expired)
app.command()(data.export)
app.command("import")(data.import_rows)
app.command()(data.rekey)
app.add_typer(stream.app, name="stream")


@app.command("help", hidden=True)
def usage(context: typer.Context) -> None:
    """Show this text."""
    print(context.find_root().get_help())


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"pombo-push {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        usage(context)


def main() -> None:
    run_command(app)
