"""The `serve:` block of `syncd run`, and the guide's commands."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from tests.server.server_helpers import ServerClient, read_server_url, run_process
from tests.support import EXAMPLES, SYNCD, read_integer_objects, read_quads, run_cli, wait_until

FIRST_TOKEN, SECOND_TOKEN = "first-token-0123456789", "second-token-0123456789"


def test_daemon_serves_follows_without_polling_and_reloads_the_token(tmp_path, oxigraph):
    config_file, token_file = tmp_path / "syncd.yaml", tmp_path / "token"
    token_file.write_text(f"{FIRST_TOKEN}\r\n")
    serve = {"directory": "logs", "listen": "0", "token-file": "token", "retention": "30d"}
    config_file.write_text(json.dumps({"serve": serve}))
    assert "[pipeline-not-selected]" in run_cli("sync", "--config", config_file).err
    with run_process(SYNCD, "run", "--config", config_file) as daemon:
        with ServerClient(base_url=read_server_url(daemon), auth=("", FIRST_TOKEN)) as client:
            client.call("create_datasource", name="ds")
            client.append("[A S P 1]")
            token_file.write_text(SECOND_TOKEN)
            source = {"location": client.source, "auth": {"token-file": "token"}}
            pipeline = {"source": source, "target": oxigraph.url, "poll": "1h"}
            serve["listen"] = str(client.base_url.port)
            config_file.write_text(json.dumps({"serve": serve, "pipelines": [pipeline]}))
            daemon.send_signal(signal.SIGHUP)
            wait_until(lambda: read_integer_objects(oxigraph.url) == [1])
            assert client.get("/ds/1").status_code == 401
            client.auth = ("", SECOND_TOKEN)
            client.append("[A S P 2]")
            wait_until(lambda: read_integer_objects(oxigraph.url) == [1, 2], 4)
        daemon.terminate()
        assert daemon.wait(8) == 0


def test_serve_guide_commands_succeed(tmp_path):
    guide = (EXAMPLES.parent / "docs" / "guides" / "serve-a-log.md").read_text()
    serve_command, script = re.findall(r"```sh\n(.*?)```", guide, re.S)
    environment = os.environ | {"PATH": f"{Path(SYNCD).parent}:{os.environ['PATH']}"}
    arguments = [*serve_command.split(), "--listen", "0"]
    with run_process(*arguments, cwd=tmp_path, env=environment) as server:
        script = script.replace("http://127.0.0.1:1066", read_server_url(server))
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert read_quads(str(tmp_path / "store")) == {("<urn:book:1>", "<urn:title>", '"Emma"', "")}
