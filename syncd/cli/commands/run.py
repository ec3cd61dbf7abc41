"""`syncd run`."""

import logging
import signal

from syncd.cli.decorators import pipeline_command
from syncd.cli.flags import DAEMON_FLAGS
from syncd.cli.output import configure_logging
from syncd.cli.pipeline_selection import PipelineSelection

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@pipeline_command(*DAEMON_FLAGS)
def run(selection: PipelineSelection) -> None:
    """Follow the log until stopped.

    SIGTERM or Ctrl-C finishes the request in flight and exits; a second one does not wait.
    SIGHUP reloads the configuration.

    \b
    Examples:
      syncd run patches/ --to ./store
      syncd run patch.log --to http://localhost:3030/ds --metrics 9464
      syncd run --config syncd.yaml
    """
    from syncd.daemon.service import Daemon

    def request_stop(*_: object) -> None:
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_DFL)
        daemon.queue_action("stop")

    configure_logging(logging.INFO)
    daemon = Daemon(selection.load_settings, selection.format_arguments)
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, request_stop)
    signal.signal(signal.SIGHUP, lambda *_: daemon.queue_action("reload"))
    daemon.run_main_loop(selection.activate_settings())
