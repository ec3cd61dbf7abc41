"""Record what a release stores: python -m tests.golden.generate PATH_TO_SYNCD [SCENARIO...]

Each scenario is a directory under `format1/`:

    syncd.yaml     the pipeline
    initial/       the input files when the state was recorded
    final/         the input files when the pipeline resumed
    store.nq       the store after `initial/`, with the state graph
    state/         the state directory after `initial/`
    resumed.nq     the store after the same release resumed on `final/`
    outputs.json   each command's arguments, exit code and `--json` output, before and after

Recorded files are never regenerated with a later release: that would defeat their purpose.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyoxigraph
import yaml

from tests.servers.fake_delta import FakeDelta, FakeLog
from tests.support import EXAMPLES, build_patch, format_integer, wait_until

OUTPUT_DIRECTORY = Path(__file__).parent / "format1"
WORK_DIRECTORY = Path("/tmp/syncd-golden")
DELTA_LOG_ID = "00000000-0000-4000-8000-000000000000"
KAFKA_TIMESTAMP = 1_700_000_000_000
KETTLE = "https://shop.example/product/kettle"
APPEND_SCRIPT = """
import sys, syncd
with syncd.RDFChangesManagedOutput(*sys.argv[1:]) as log:
    syncd.read_patch(sys.stdin.buffer, log)
"""


def make_patch(*numbers):
    """Return one transaction per number, each with a blank node and a plain triple."""
    return "".join(build_patch(f"[A S P {n} / A _:b{n} P {n} G]") for n in numbers)


def build_linked_patch(number, *values):
    """Return a patch whose `prev` header names patch `number - 1`."""
    headers = [f"H id <uuid:00000000-0000-4000-8000-{number:012}> .\n"]
    headers += [f"H prev <uuid:00000000-0000-4000-8000-{number - 1:012}> .\n"] * (number > 1)
    return "".join(headers) + make_patch(*values or [number])


def compress_text(text):
    return gzip.compress(text.encode(), mtime=0)


class Recorder:
    """Runs the release in a scenario's working directory and copies out what it stores."""

    def __init__(self, name, source="log", **settings):
        self.directory, self.output_directory = WORK_DIRECTORY / name, OUTPUT_DIRECTORY / name
        for directory in self.directory, self.output_directory:
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
        pipeline = {"name": "golden", "source": source, "target": "store"}
        pipeline |= {key.replace("_", "-"): value for key, value in settings.items()}
        config = yaml.safe_dump({"state-dir": "state", "pipelines": [pipeline]}, sort_keys=False)
        for directory in self.directory, self.output_directory:
            (directory / "syncd.yaml").write_text(config)
        self.outputs = {"initial": [], "final": []}
        self.phase = "initial"

    def write_files(self, files):
        (self.directory / "log").mkdir(exist_ok=True)
        for name, content in files.items():
            path = self.directory / "log" / name
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as stream:
                stream.write(content if isinstance(content, bytes) else content.encode())

    def run_command(self, *arguments, exit_code=0):
        command = [sys.argv[1], *arguments, "--config", "syncd.yaml", "--json"]
        result = subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
        assert result.returncode == exit_code, (self.directory, arguments, result)
        output = list(map(json.loads, result.stdout.splitlines()))
        self.outputs[self.phase].append(
            {"arguments": arguments, "exit_code": exit_code, "output": output}
        )
        return output[0]

    def save_state(self):
        self._save_phase("store.nq")
        if (self.directory / "state").exists():
            shutil.copytree(self.directory / "state", self.output_directory / "state")
        self.phase = "final"

    def save_result(self):
        self._save_phase("resumed.nq")
        text = json.dumps(self.outputs, indent=1, ensure_ascii=False)
        (self.output_directory / "outputs.json").write_text(text + "\n")

    def record_resume(self, initial_files, added_files):
        self.write_files(initial_files)
        self.run_command("sync")
        self.save_state()
        self.write_files(added_files)
        self.run_command("sync")
        self.save_result()

    def _save_phase(self, dump_name):
        shutil.copytree(self.directory / "log", self.output_directory / self.phase / "log")
        store = pyoxigraph.Store.read_only(str(self.directory / "store"))
        lines = sorted(store.dump(format=pyoxigraph.RdfFormat.N_QUADS).splitlines(keepends=True))
        (self.output_directory / dump_name).write_bytes(b"".join(lines))


def run_release(*arguments):
    return subprocess.run([sys.argv[1], *map(str, arguments)], check=True, stdout=-1).stdout


def record_files():
    Recorder("single_file", "log/changes.rdfp").record_resume(
        {"changes.rdfp": make_patch(*range(1, 120))}, {"changes.rdfp": make_patch(*range(1, 122))}
    )
    Recorder("directory").record_resume(
        {f"patch-{n}": build_linked_patch(n) for n in range(1, 7)},
        {"patch-6": build_linked_patch(6, 6, 7), "patch-7": build_linked_patch(7, 8)},
    )
    Recorder("glob", "log/**/*.rdfp", global_bnode_identity=False).record_resume(
        {"a/1.rdfp": make_patch(1), "a/2.rdfp": make_patch(2), "a/notes.txt": "text\n"},
        {"a/2.rdfp": make_patch(2) + build_patch("[D _:b2 P 2 G]"), "b/1.rdfp": make_patch(3)},
    )
    Recorder("gzip").record_resume(
        {
            "patch-1.rdfp.gz": compress_text(make_patch(1)),
            "patch-2.rdfp.gz": compress_text(make_patch(2, 3)),
        },
        {"patch-3.rdfp.gz": compress_text(make_patch(4))},
    )
    Recorder(
        "settings",
        skolem_base="https://example.org/genid/",
        default_graph="urn:default",
        state_graph="urn:custom:state",
        global_bnode_identity=True,
        graphs={"select": ["urn:*", "default"], "drop": ["urn:x*"], "rename": {"urn:g": "urn:h"}},
    ).record_resume(
        {"patch-1": make_patch(1) + build_patch("[A <_:c/é> P 2 / A S P 9 <urn:x1>]")},
        {"patch-2": build_patch("[D <_:c/é> P 2 / D _:b1 P 1 G]") + make_patch(3)},
    )


def record_rotation():
    recorder = Recorder("rotation", "log/changes")
    recorder.write_files({"changes.1": make_patch(1), "changes": make_patch(2)})
    recorder.run_command("sync")
    recorder.save_state()
    log = recorder.directory / "log"
    (log / "changes.1").unlink()
    (log / "changes").rename(log / "changes.1")
    recorder.write_files(
        {"changes.2.gz": compress_text(make_patch(1)), "changes.1": make_patch(2, 3)}
        | {"changes": make_patch(4)}
    )
    recorder.run_command("sync")
    recorder.save_result()
    Recorder("dated_rotation", "log/changes").record_resume(
        {"changes-2024-01-01": make_patch(1), "changes": make_patch(2)},
        {"changes-2024-01-02": make_patch(2, 3), "changes": make_patch(4)},
    )


def record_formats():
    def encode_binary(*numbers):
        (path := WORK_DIRECTORY / "input.rdfp").write_text(make_patch(*numbers))
        return run_release("convert", path, "--format", "binary")

    Recorder("binary").record_resume(
        {"patch-1.trp": encode_binary(1, 2)},
        {"patch-1.trp": encode_binary(1, 2, 3), "patch-2.trp": encode_binary(4)},
    )
    turtle = "<urn:s> <urn:p> {0}, [ <urn:p> ({0}) ] . _:x <urn:p> {0} .\n"
    Recorder("plain_rdf", "log/*.ttl").record_resume(
        {"data-1.ttl": turtle.format(1), "data-2.ttl": turtle.format(2)},
        {"data-3.ttl": turtle.format(3)},
    )


def record_single_document():
    turtle = (
        "<urn:m> a <urn:T>; <urn:p> [ <urn:p> 1 ] . <urn:s> <urn:p> 1, (2 3) . _:x <urn:p> 4 .\n"
    )
    versioning = {"name": "Ldio:VersionObjectCreator", "config": {"member-type": "urn:T"}}
    Recorder("single_document", "log/data.ttl").record_resume({"data.ttl": turtle}, {})
    Recorder("versioned_document", "log/data.ttl", transformers=[versioning]).record_resume(
        {"data.ttl": turtle}, {}
    )


def record_start_at():
    recorder = Recorder("start_at", start_at="patch-2")
    recorder.directory.joinpath("seed.rdfp").write_text(build_patch("[A S P 0]"))
    run_release(
        "sync",
        recorder.directory / "seed.rdfp",
        "--to",
        recorder.directory / "store",
        "--no-cursor",
    )
    recorder.record_resume(
        {"patch-1": make_patch(1), "patch-2": make_patch(2)}, {"patch-3": make_patch(3)}
    )
    recorder = Recorder("seek")
    recorder.write_files({f"patch-{n}": make_patch(n) for n in (1, 2, 3)})
    recorder.run_command("sync")
    recorder.run_command("seek", "--at", "patch-2")
    recorder.save_state()
    recorder.run_command("sync")
    recorder.save_result()


def record_snapshots():
    padding = f"# {'x' * 1000}\n" * 50
    rows = [f"_:BabX2D{n} <urn:p> {format_integer(n)} .\n{padding}" for n in range(1, 9)]
    dump, malformed = "".join(rows), "".join(rows[:-1]) + "<urn:s> <urn:p> .\n"
    files = {"patch-1.rdfp": make_patch(11), "patch-2.rdfp": make_patch(12)}
    added_files = {"patch-3.rdfp": build_patch("[D <_:ab-1> P 1 / A S P 13]")}
    settings = {"snapshot": {"files": ["log/dump.nq.gz"], "labels": "jena"}}
    recorder = Recorder("snapshot_loading", "log/*.rdfp", start_at="patch-2.rdfp", **settings)
    recorder.write_files(files | {"dump.nq.gz": compress_text(malformed)})
    recorder.run_command("sync", exit_code=65)
    recorder.save_state()
    recorder.write_files(added_files | {"dump.nq.gz": compress_text(dump)})
    recorder.run_command("sync")
    recorder.save_result()
    Recorder("snapshot_finished", "log/*.rdfp", start_at="patch-2.rdfp", **settings).record_resume(
        files | {"dump.nq.gz": compress_text(dump)}, added_files
    )
    settings = {"snapshot": {"files": ["log/dump.ttl"], "labels": "plain"}}
    Recorder("snapshot_end", "log/*.rdfp", **settings).record_resume(
        {"dump.ttl": "_:a <urn:p> 1, [ <urn:p> 2 ] .\n"},
        {"patch-1.rdfp": build_patch("[D _:a P 1 / A S P 3]")},
    )


def record_skips():
    recorder = Recorder("skips")
    text = build_patch("[A S P 1] [A S P 2 / A S P] [A S P 3 / A S P] [A S P 4]")
    recorder.write_files({"patch-1": text, "README.md": "Not a patch.\n"})
    for options in (), ("--rows",):
        position = recorder.run_command("sync", exit_code=65)["position"]
        recorder.run_command("skip", "--at", position, *options)
    recorder.run_command("sync")
    recorder.save_state()
    recorder.write_files({"patch-2": make_patch(5)})
    recorder.run_command("status", "--skipped")
    recorder.run_command("sync")
    recorder.run_command("verify")
    recorder.run_command("check")
    recorder.run_command("seek", "--at", "start")
    recorder.run_command("sync")
    recorder.save_result()


def record_reports():
    recorder = Recorder("halted")
    recorder.write_files({"patch-1": build_patch("[A S P 1] [A S P]")})
    recorder.run_command("sync", exit_code=65)
    with subprocess.Popen(
        [sys.argv[1], "run", "--config", "syncd.yaml"], cwd=recorder.directory
    ) as daemon:
        reports = lambda: (recorder.directory / "state").glob("*/run.json")  # noqa: E731
        wait_until(lambda: any("halted" in path.read_text() for path in reports()))
        daemon.terminate()
    recorder.run_command("status", exit_code=65)
    recorder.save_state()
    recorder.write_files({"patch-1": build_patch("[A S P 1] [A S P 2]")})
    recorder.run_command("sync")
    recorder.save_result()

    recorder = Recorder("commands", ignore_bad_tuples=True)
    recorder.write_files(
        {"patch-1": build_patch("[A S P 1 / A S P 2 G / A S P] TX / A S P 9 / TA / [D S P 1]")}
    )
    recorder.run_command("sync")
    recorder.save_state()
    recorder.run_command("status")
    recorder.run_command("check")
    recorder.run_command("verify")
    (extra := recorder.directory / "log" / ".extra.rdfp").write_text(
        build_patch("[D S P 2 G / A S P 1]")
    )
    run_release("sync", extra, "--to", recorder.directory / "store", "--no-cursor")
    recorder.run_command("verify", exit_code=1)
    recorder.run_command("verify", "--repair")
    recorder.run_command("reset", "--clear", "urn:g", "--yes")
    recorder.save_result()


def record_versions():
    patches = [path.read_text() for path in sorted(EXAMPLES.glob("versioning/patches/*"))]
    same_date = build_patch(
        "[D <_:offer-kettle> <https://schema.org/price> 54.95 / "
        "A <_:offer-kettle> <https://schema.org/price> 49.95]"
    )
    dated = {
        "date-observed-property": "schema:dateModified",
        "keep-state": True,
        "version-graph": "urn:versions",
    }
    for name, config in ("versions_dated", dated), ("versions_undated", {}):
        config = {"member-type": "https://schema.org/Product", **config}
        recorder = Recorder(
            name, transformers=[{"name": "Ldio:VersionObjectCreator", "config": config}]
        )
        recorder.write_files({f"patch-{n}": text for n, text in enumerate(patches, 1)})
        recorder.run_command("sync")
        recorder.run_command("history", KETTLE)
        recorder.run_command("history", KETTLE, "--at", "2099-01-01T00:00:00Z")
        recorder.run_command("history", "https://shop.example/product/scale")
        recorder.save_state()
        recorder.write_files({"patch-4": same_date})
        recorder.run_command("sync")
        recorder.save_result()


def record_delta():
    with FakeDelta() as server:
        os.environ["GOLDEN_SOURCE"] = server.create_log("golden")
        log = server.logs["golden"] = FakeLog("golden", DELTA_LOG_ID)
        recorder = Recorder("delta", "${GOLDEN_SOURCE}")
        for numbers, save in ((1, 2), recorder.save_state), ((3,), recorder.save_result):
            for number in numbers:
                text = build_linked_patch(number, number, number + 10)
                log.patches.append((f"00000000-0000-4000-8000-{number:012}", text))
                recorder.write_files({f"{number}": text})
            recorder.run_command("sync")
            save()


def record_kafka():
    from tests.servers.kafka import PATCH, Kafka

    with tempfile.TemporaryDirectory() as directory, Kafka(directory) as server:
        for name, partition_count in ("kafka", 1), ("kafka_partitions", 2):
            os.environ["GOLDEN_SOURCE"] = server.create_topic(
                name, partition_count, {"retention.ms": "-1"}
            )
            source = {"location": "${GOLDEN_SOURCE}"}
            recorder = Recorder(
                name, source | ({"partitions": "independent"} if partition_count > 1 else {})
            )
            producer = server.create_producer()
            for numbers, save in ((1, 2, 3), recorder.save_state), ((4, 5), recorder.save_result):
                for number in numbers:
                    text, partition = make_patch(number), number % partition_count
                    producer.produce(
                        name,
                        text,
                        partition=partition,
                        headers={"Content-Type": PATCH},
                        timestamp=KAFKA_TIMESTAMP + number,
                    )
                    producer.flush()
                    recorder.write_files({f"{number}": text})
                recorder.run_command("sync")
                save()


def record_written_logs():
    recorder = Recorder("diff")
    turtle = "<urn:s> <urn:p> [ <urn:p> 1, [ <urn:p> 2 ] ], (1 2), [ <urn:p> {} ] .\n"
    for number in 1, 2:
        for directory in recorder.directory, recorder.output_directory:
            (directory / f"dump-{number}.ttl").write_text(turtle.format(number + 2))
        run_release(
            "diff",
            "--append",
            recorder.directory / "log",
            recorder.directory / f"dump-{number}.ttl",
        )
        recorder.run_command("sync")
        recorder.save_state() if number == 1 else recorder.save_result()


def record_managed_output():
    python = Path(sys.argv[1]).with_name("python")
    for policy in "directory", "fixed", "date", "timestamp", "index", "shift":
        directory = OUTPUT_DIRECTORY.with_name("format1_logs") / policy
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        arguments = [directory] if policy == "directory" else [directory / "log", policy]
        for number in 1, 2:
            command = [python, "-c", APPEND_SCRIPT, *arguments]
            subprocess.run(command, input=make_patch(number), text=True, check=True, cwd=directory)


if __name__ == "__main__":
    for scenario in sys.argv[2:] or [name[7:] for name in dir() if name.startswith("record_")]:
        globals()[f"record_{scenario}"]()
