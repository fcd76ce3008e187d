"""The `thumbtrio` command. A subcommand's module is imported only when it runs."""

from importlib import import_module

import click

from thumbtrio import __version__
from thumbtrio.core.redaction import without_user_info

# name: (module, summary). The module has a click command of the same name.
_COMMANDS = {
    "sync": ("sync", "Make the thumbnails match SOURCE, then exit."),
    "watch": ("sync", "Make the thumbnails match SOURCE, and keep them so."),
    "browse": ("browse", "Watch SOURCE, and open its gallery in the browser."),
    "status": ("sync", "Count the thumbnails of SOURCE, and list failed files."),
    "ls": ("sync", "List the state of each file in SOURCE, and describe its thumbnails."),
    "serve": ("serve", "Run the Omniverse orchestrator and the Thumbnail API."),
    "worker": ("worker", "Render thumbnails for an Omniverse or RabbitMQ fleet."),
    "backfill": ("backfill", "Queue thumbnails for files already in Omniverse storage."),
    "broker": ("broker", "Serve the Notification API."),
    "queue": ("queue", "Create, update, drain or delete a durable queue."),
    "dlq": ("dlq", "List, replay or discard dead letters."),
    "events": ("events", "Publish or tail events."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"thumbtrio.cli.{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # It quotes a misplaced argument.
            if (shown := without_user_info(error.format_message())) != error.format_message():
                raise click.UsageError(shown, error.ctx) from None
            raise

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Keep thumbnails in step with a folder, a bucket or Omniverse storage."""
