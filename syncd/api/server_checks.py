"""The checks of a `serve:` block. They start no server, and create no file."""

from collections.abc import Callable

from syncd.api.results import CheckOutcome, CheckResult
from syncd.config.serve_settings import ServeSettings
from syncd.errors import SyncdError


def check_server(settings: ServeSettings) -> CheckResult:
    """Test the tokens, the TLS files, the address and the directory in `settings`."""
    result = CheckResult("serve", dict.fromkeys(("tokens", "tls", "address", "directory")))
    try:
        options = settings.build_options()
        options.check_security(is_loopback=True)  # The address check adds the other rules.
    except SyncdError as error:
        result.checks["tokens"] = CheckOutcome(error=error)
        return result

    from syncd.server import service  # It needs the serve extra.

    def run_check(check: Callable[[], object], finding: str = "") -> CheckOutcome:
        try:
            return CheckOutcome(str(check() or finding))
        except SyncdError as error:
            return CheckOutcome(error=error)

    result.checks = {
        "tokens": CheckOutcome("valid" if options.has_token else "none"),
        "tls": run_check(lambda: service.check_tls_files(options), options.cert_file or "off"),
        "address": run_check(lambda: service.check_address(options)),
        "directory": run_check(
            lambda: service.check_directory(options.directory), options.directory
        ),
    }
    return result
