"""`syncd serve`."""

import logging
import signal
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import click

from syncd import event_log
from syncd.cli.output import configure_logging
from syncd.config.loader import validate_settings
from syncd.config.serve_settings import ServeSettings
from syncd.daemon.log_server_host import LogServerHost
from syncd.daemon.notify import SystemdNotifier
from syncd.errors import SyncdError

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@click.command()
@click.argument("directory")
@click.option("--listen", metavar="HOST:PORT", help="The listen address. [default: 127.0.0.1:1066]")
@click.option("--token-file", metavar="FILE", help="The token for reading and writing.")
@click.option("--read-token-file", metavar="FILE", help="The token for reading only.")
@click.option("--cert-file", metavar="FILE", help="The TLS certificate, in PEM.")
@click.option("--key-file", metavar="FILE", help="The certificate's key, in PEM.")
@click.option("--allow-plaintext", is_flag=True, help="Accept tokens without TLS on a network.")
@click.option(
    "--allow-anonymous", type=click.Choice(["read", "write"]), help="Access without a token."
)
@click.option(
    "--allow-host",
    "allow_hosts",
    metavar="NAME",
    multiple=True,
    help="A DNS name of this server, for clients with neither a token nor TLS.",
)
@click.option(
    "--max-patch-size", metavar="SIZE", help="The maximum size of a patch. [default: 1GiB]"
)
@click.option("--retention", metavar="DURATION", help="Compact older patches, such as 30d.")
def serve(**values: Any) -> None:
    """Serve the patch logs in DIRECTORY, in RDF Delta's protocol.

    SIGTERM or Ctrl-C finishes the requests in progress and exits. SIGHUP rereads the token and
    TLS files.

    \b
    Examples:
      syncd serve logs/
      syncd serve logs/ --listen 0.0.0.0:1066 --token-file token --cert-file server.pem
    """
    configure_logging(logging.INFO)
    fields = {name.replace("_", "-"): value for name, value in values.items() if value is not None}
    settings = validate_settings(ServeSettings, fields)
    signals: SimpleQueue[int] = SimpleQueue()
    for signal_number in (*_STOP_SIGNALS, signal.SIGHUP):
        signal.signal(signal_number, lambda number, _: signals.put(number))
    host = LogServerHost()
    try:
        host.apply_settings(settings)
        SystemdNotifier().send_notification("READY=1")
        while _wait_for_signal(signals, host) == signal.SIGHUP:
            try:
                host.apply_settings(settings)
            except SyncdError as error:
                event_log.error("reload_failed", code=error.code, cause=error.what)
    finally:
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_DFL)
        host.apply_settings(None)


def _wait_for_signal(signals: SimpleQueue[int], host: LogServerHost) -> int:
    while True:
        host.check_running()
        with suppress(Empty):
            return signals.get(timeout=1)
