"""The reference LDES client, from npm."""

from .base import create_cache_entry, find_program, run

VERSION = "0.3.0"


def install_ldes_client() -> list[str]:
    """Install the client unless it is cached, and return the command that runs it."""
    with create_cache_entry(f"ldes-client-{VERSION}") as directory:
        marker_file = directory / "installed"
        if not marker_file.exists():
            options = ("--prefix", directory, "--ignore-scripts", "--no-audit", "--no-fund")
            run(find_program("npm"), "install", *options, f"ldes-client@{VERSION}")
            marker_file.touch()
        return [find_program("node"), str(directory / "node_modules" / ".bin" / "ldes-client")]
