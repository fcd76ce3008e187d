"""`browse`."""

import logging
import webbrowser

import attrs
import click
import trio

from thumbtrio.api.listening import ListenAddress
from thumbtrio.cli.options import with_settings
from thumbtrio.cli.sync import watch_until_signalled
from thumbtrio.core.errors import UsageError
from thumbtrio.mirror.settings import WatchSettings

log = logging.getLogger(__name__)


@click.command()
@click.argument("source")
@with_settings(WatchSettings)
def browse(settings: WatchSettings, source: str) -> None:
    """Watch SOURCE, and open its gallery in the browser.

    This is `watch --http`, on a free loopback port unless --http is given.
    """
    if settings.mirror.dry_run:
        raise UsageError("--dry-run leaves nothing to browse: give it to `sync`")
    http = attrs.evolve(
        settings.http, address=settings.http.address or ListenAddress("127.0.0.1", 0)
    )
    watch_until_signalled(attrs.evolve(settings, http=http), source, _open_in_browser)


async def _open_in_browser(link: str) -> None:
    # Some browsers do not return until they are closed.
    if not await trio.to_thread.run_sync(webbrowser.open, link, abandon_on_cancel=True):
        log.warning("[HTTP] No browser could be started: open the link yourself")
