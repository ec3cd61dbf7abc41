"""The duration of commands that have almost nothing to do, against another installation's."""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import measure_command, print_row
from benchmarks.workloads import write_log
from tests.servers.oxigraph import Oxigraph


def build_commands(bin_directory: Path, directory: Path, url: str) -> dict[str, list[object]]:
    syncd, python = bin_directory / "syncd", bin_directory / "python"
    directory.mkdir()
    log = write_log(directory / "log.rdfp", 1000, 10)
    short_log = write_log(directory / "short.rdfp", 1, 10)
    (document := directory / "data.ttl").write_text("<urn:s> <urn:p> 1 .")
    return {
        "Idle sync, server": [syncd, "sync", log, "--to", url],
        "Idle sync, embedded": [syncd, "sync", log, "--to", directory / "store"],
        "status": [syncd, "status", log, "--to", url],
        "verify, 10,000 rows": [syncd, "verify", log, "--to", url],
        "query": [syncd, "query", url, "ASK {}"],
        "convert": [syncd, "convert", short_log, "--format", "update"],
        "diff": [syncd, "diff", document, document],
        "--help": [syncd, "--help"],
        "Replicator(...)": [python, "-Pc", f"import syncd; syncd.Replicator('{log}', '{url}')"],
        "Importing click and pydantic-core": [python, "-c", "import click, pydantic_core"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="the bin directory of another installation")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        Oxigraph(Path(directory, "server")) as server,
        Oxigraph(Path(directory, "baseline-server")) as baseline_server,
    ):
        os.environ["XDG_STATE_HOME"] = directory
        own_bin = Path(sys.executable).parent
        installations = [build_commands(own_bin, Path(directory, "own"), server.url)]
        header = ["Command", "Seconds", "CPU seconds"]
        if options.baseline:
            installations.append(
                build_commands(options.baseline, Path(directory, "baseline"), baseline_server.url)
            )
            header += ["Baseline's seconds", "Seconds / baseline's"]
        print_row(header, header=True)
        for name in installations[0]:
            # Release 0.1.0 has no Replicator.
            compared = installations[:1] if name.startswith("Replicator") else installations
            rounds = [
                [measure_command(*commands[name], keep_output=False) for commands in compared]
                for _ in range(options.rounds + 1)
            ][1:]  # The first round applies the log.
            seconds = [median(run.seconds for run in runs) for runs in zip(*rounds, strict=True)]
            values = [seconds[0], median(runs[0].cpu_seconds for runs in rounds)]
            if len(compared) > 1:
                values += [seconds[1], seconds[0] / seconds[1]]
            print_row([name, *(f"{value:.3f}" for value in values)])


if __name__ == "__main__":
    main()
