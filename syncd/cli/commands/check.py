"""`syncd check`."""

from collections.abc import Iterator
from typing import Any

from syncd.api.pipelines import ConfiguredPipeline
from syncd.api.replicator import Replicator
from syncd.api.results import CheckOutcome, CheckResult
from syncd.api.server_checks import check_server
from syncd.cli.decorators import pipeline_command
from syncd.cli.output import build_error_json, json_option, print_error, print_json, print_lines
from syncd.cli.pipeline_selection import PipelineSelection
from syncd.operations.error_handling import select_exit_code


@pipeline_command()
@json_option
def check(selection: PipelineSelection, as_json: bool) -> int:
    """Test the settings, the log and the store; change no data.

    It reports the server and the guarantee that applies there. With probe triples, which it
    deletes again, it tests write access, conditional updates and the default graph. For a serve
    block, it tests the tokens, the TLS files and the address.

    \b
    Examples:
      syncd check patches/ --to http://localhost:3030/ds
      syncd check --config syncd.yaml --json
    """
    exit_codes = []
    for result in _run_checks(selection):
        if as_json:
            print_json(_build_json(result, selection.format_arguments()))
        else:
            _print_result(result, selection.format_arguments())
        exit_codes += [error.exit_code for error in result.errors]
    return select_exit_code(exit_codes)


def _run_checks(selection: PipelineSelection) -> Iterator[CheckResult]:
    settings = selection.activate_settings()
    if settings.serve:
        yield check_server(settings.serve)
    for selection.current in settings.pipelines:
        yield Replicator.from_configured(ConfiguredPipeline(settings, selection.current)).check()


def _print_result(result: CheckResult, arguments: str) -> None:
    lines = [f"{result.name}: {'ok' if result.ok else 'failed'}"]
    for name, outcome in result.checks.items():
        text = "not tried" if outcome is None else outcome.finding if outcome.ok else "FAILED"
        lines.append(f"  {name:<10} {text}")
    if result.guarantee:
        lines.append(f"  guarantee  {result.guarantee}")
    print_lines(*lines)
    for error in result.errors:
        print_error(error, arguments)


def _build_json(result: CheckResult, arguments: str) -> dict[str, Any]:
    def build_outcome_json(outcome: CheckOutcome) -> dict[str, Any]:
        if outcome.error:
            return {"ok": False, "error": build_error_json(outcome.error, arguments)}
        return {"ok": True, "finding": outcome.finding}

    return {
        "name": result.name,
        "ok": result.ok,
        "dialect": result.dialect,
        "guarantee": result.guarantee,
        "checks": {
            name: outcome and build_outcome_json(outcome) for name, outcome in result.checks.items()
        },
    }
