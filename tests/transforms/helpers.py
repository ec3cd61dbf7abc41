"""A versioned pipeline in a temporary directory, run through the command line."""

import json

from syncd.replication.provenance.log_start import LogStart
from syncd.replication.provenance.times import TransactionTimes
from syncd.replication.provenance.tracker import Provenance
from syncd.replication.transaction_reader import TransactionReader
from syncd.terms import RDF, XSD
from tests.support import build_patch, read_quads, run_cli

TYPE = f"<{RDF}type>"
TYPED = f"{TYPE} <urn:T>"
VERSION_OF = "<http://purl.org/dc/terms/isVersionOf>"
GENERATED_AT = "<http://www.w3.org/ns/prov#generatedAtTime>"


def build_date(number):
    return f'"2024-01-{number:02}T00:00:00Z"^^<{XSD}dateTime>'


def create_feed(log, transformer, index, cursor, clock):
    provenance = Provenance(TransactionTimes(cursor, clock), LogStart(cursor, log))
    return TransactionReader(log, [transformer], [index], provenance=provenance)


class Project:
    def __init__(self, directory, target=None, settings=(), **config):
        self.log, self.state = directory / "log", directory / "state"
        self.target = target or str(directory / "store")
        self.config_path = directory / "syncd.yaml"
        self.log.mkdir(exist_ok=True)
        self.patch_count = 0
        self.write_settings(settings, **config)

    def write_settings(self, settings=(), **config):
        config = {"member-type": "urn:T"} | {k.replace("_", "-"): v for k, v in config.items()}
        block = {"name": "Ldio:VersionObjectCreator", "config": config}
        pipeline = {"source": "log", "target": self.target, "transformers": [block]}
        document = {"state-dir": "state", "pipelines": [pipeline | dict(settings)]}
        self.config_path.write_text(json.dumps(document))

    def append_patches(self, *patches):
        for notation in patches:
            self.patch_count += 1
            (self.log / f"patch-{self.patch_count}").write_text(build_patch(notation))

    def run_command(self, command, *arguments):
        return run_cli(command, "--config", self.config_path, *arguments)

    def sync(self, *patches):
        self.append_patches(*patches)
        result = self.run_command("sync")
        assert result.code == 0, result.err
        return result

    def read_quads(self):
        return read_quads(self.target)

    def list_versions(self):
        return sorted(s[1:-1] for s, p, _, _ in self.read_quads() if p == VERSION_OF)

    def read_history(self, member="urn:s"):
        return self.run_command("history", member, "--json").json["versions"]

    def find_state_file(self, name):
        (path,) = self.state.glob(f"*/{name}")
        return path
