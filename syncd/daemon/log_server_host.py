"""Starts, reconfigures and stops the log server of a daemon."""

from typing import TYPE_CHECKING

from syncd.config.serve_settings import ServeSettings
from syncd.errors import SyncdError
from syncd.server.options import ServerOptions

if TYPE_CHECKING:
    from syncd.server.service import LogServer


class LogServerHost:
    """Runs at most one `LogServer`."""

    def __init__(self) -> None:
        self._server: LogServer | None = None

    def apply_settings(self, settings: ServeSettings | None) -> None:
        """Run the server as `settings` say. If they are invalid, the previous server continues."""
        options = settings.build_options() if settings else None
        previous_options = self._server.options if self._server else None
        # The certificate may have been renewed under the same path.
        if options == previous_options and not (options and options.cert_file):
            return
        try:
            self._restart_server(options)
        except SyncdError:
            self._restart_server(previous_options)
            raise

    def check_running(self) -> None:
        """Raise if the server has stopped by itself, so that the process gets restarted."""
        if self._server and not self._server.is_running:
            raise SyncdError("the log server has stopped unexpectedly", code="internal-error")

    def _restart_server(self, options: ServerOptions | None) -> None:
        if self._server:
            self._server.close()
            self._server = None
        if options:
            from syncd.server.service import LogServer

            self._server = LogServer(options)
