"""A minimal client of RDF Delta's protocol, and server processes."""

import json
import subprocess
from contextlib import contextmanager
from uuid import uuid4

import httpx

from tests.support import build_patch


def build_body(notation, previous_id=None, patch_id=None):
    prev_row = f"H prev <uuid:{previous_id}> .\n" if previous_id else ""
    return f"H id <uuid:{patch_id or uuid4()}> .\n{prev_row}{build_patch(notation)}"


@contextmanager
def run_process(*command, **options):
    """Yield a process whose stderr is a pipe, and kill it at the end."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_server_url(process):
    return next(event["url"] for event in map(json.loads, process.stderr) if "url" in event)


class ServerClient(httpx.Client):
    @property
    def source(self):
        return str(self.base_url.join("/ds"))

    def post_operation(self, operation, **argument):
        return self.post("/$/rpc", json={"operation": operation, "opid": "1", "arg": argument})

    def call(self, operation, **argument):
        return self.post_operation(operation, **argument).raise_for_status().json()

    def describe_log(self):
        return self.call("describe_log", datasource="ds")

    def get_head_id(self):
        return self.describe_log()["latest"].removeprefix("id:")

    def append(self, *notations):
        """Append one patch for each notation to `ds`, and return the last version."""
        for notation in notations:
            response = self.post("/ds", content=build_body(notation, self.get_head_id()))
        return response.raise_for_status().json()["version"]
