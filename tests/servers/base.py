"""What every test server shares: a process, its ports and a directory."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import httpx

HOST = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 30


class ServerError(RuntimeError):
    """A server could not be installed, started or set up."""


def get_cache_directory() -> Path:
    """Return where downloads are kept between runs."""
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "syncd-test-servers"


@contextmanager
def create_cache_entry(name: str) -> Iterator[Path]:
    """Yield a cache directory, locked so that parallel test runs fill it once."""
    directory = get_cache_directory() / name
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield directory


def find_program(name: str, *directories: Path) -> str:
    """Find a program in the given directories, then on PATH."""
    path = os.pathsep.join([*map(str, directories), *os.get_exec_path()])
    program = shutil.which(name, path=path)
    if program is None:
        raise ServerError(f"{name} is not installed, or not on PATH")
    return program


def run(*command: str | Path, cwd: Path | None = None) -> str:
    """Run a command to its end and return its output, which a failure quotes."""
    result = subprocess.run(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if result.returncode:
        raise ServerError(f"{command[0]} exited with {result.returncode}:\n{result.stdout[-3000:]}")
    return result.stdout


def install_conda_package(name: str, requirement: str) -> Path | None:
    """Return the prefix of a cached conda-forge environment, or None without micromamba."""
    with create_cache_entry(name) as directory:
        prefix = directory / "env"
        if not (prefix / "bin").exists():
            if not shutil.which("micromamba"):
                return None
            channel = ("--override-channels", "-c", "conda-forge")
            run("micromamba", "create", "-y", "-p", prefix, *channel, requirement)
        return prefix


def find_free_ports(count: int) -> list[int]:
    """Return loopback ports that are free now, and differ from listener other."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


class Server(ABC):
    """A server on loopback. Its ports and data outlive `stop` and `kill`."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).resolve()
        self.log_file = self.directory / "server.log"
        self.port, self.control_port = find_free_ports(2)
        self.origin = f"http://{HOST}:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None

    @classmethod
    @abstractmethod
    def install(cls) -> str:
        """Fetch the server unless it is cached; return its program or its class path."""

    @property
    @abstractmethod
    def url(self) -> str:
        """The URL that a user would configure."""

    @abstractmethod
    def _prepare_command(self) -> list[str]:
        """Write the configuration and return the command that runs the server."""

    @abstractmethod
    def _is_ready(self) -> bool:
        """Probe the server once. A transport error counts as not ready."""

    @property
    def running(self) -> bool:
        """Whether the process is alive."""
        return self.process is not None and self.process.poll() is None

    def start(self) -> Self:
        """Start the server unless it is running, and wait until it responds."""
        if self.running:
            return self
        self.directory.mkdir(parents=True, exist_ok=True)
        command = self._prepare_command()
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self) -> None:
        """Shut down cleanly, or kill a server that will not."""
        try:
            self._send_signal_and_wait(signal.SIGTERM)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        """End the server as `kill -9` does."""
        self._send_signal_and_wait(signal.SIGKILL)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _send_signal_and_wait(self, signal_number: signal.Signals) -> None:
        if self.process is not None:
            self.process.send_signal(signal_number)
            self.process.wait(STOP_SECONDS)

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.running and time.monotonic() < deadline:
            try:
                if self._is_ready():
                    return
            except (httpx.TransportError, OSError):
                pass
            time.sleep(0.05)
        problem = f"did not respond in {START_SECONDS} s" if self.running else "exited"
        log = self.log_file.read_text(errors="replace")[-3000:]
        raise ServerError(f"{type(self).__name__} {problem}. {self.log_file} ends:\n{log}")

    def _send_request(self, method: str, url: str, **options: object) -> httpx.Response:
        # No proxy for loopback, and no TLS, whose certificates take long to load.
        return httpx.request(method, url, timeout=120, trust_env=False, verify=False, **options)

    def _send_checked_request(self, method: str, url: str, **options: object) -> httpx.Response:
        response = self._send_request(method, url, **options)
        if not response.is_success:
            raise ServerError(f"{method} {url}: {response.status_code} {response.text[:1000]}")
        return response


class Store(Server):
    """A server that speaks the SPARQL protocol."""

    auth: tuple[str, str] | None = None

    @property
    def query_url(self) -> str:
        """The query endpoint."""
        return self.url

    @property
    def update_url(self) -> str:
        """The update endpoint."""
        return self.url

    def select(self, query: str) -> list[dict[str, dict[str, str]]]:
        """Return a query's bindings, as SPARQL JSON has them."""
        headers = {"Accept": "application/sparql-results+json"}
        response = self._send_checked_request(
            "POST", self.query_url, data={"query": query}, headers=headers
        )
        return response.json()["results"]["bindings"]

    def update(self, update: str) -> None:
        """Run an update."""
        headers = {"Content-Type": "application/sparql-update; charset=utf-8"}
        self._send_checked_request(
            "POST", self.update_url, content=update.encode(), headers=headers
        )

    def clear(self) -> None:
        """Remove all data and graphs."""
        self.update("DROP ALL")

    def _send_checked_request(self, method: str, url: str, **options: object) -> httpx.Response:
        auth = httpx.DigestAuth(*self.auth) if self.auth else None
        return super()._send_checked_request(method, url, auth=auth, **options)
