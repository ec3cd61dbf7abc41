"""Fixtures for the tests that execute guides."""

import pytest

from tests.docs.guide_runner import GuideRunner
from tests.servers import maven
from tests.servers.fuseki import Fuseki


@pytest.fixture
def guide(tmp_path):
    """A GuideRunner in an empty directory. Its background commands end with the test."""
    runner = GuideRunner(tmp_path / "guide")
    yield runner
    runner.stop_commands()


@pytest.fixture
def fuseki_program(guide):
    """Put `fuseki-server` on the guide's PATH."""
    main_class = "org.apache.jena.fuseki.main.cmds.FusekiServerCmd"
    command = maven.build_java_command(
        Fuseki.install(), main_class, min_version=Fuseki.min_java_version
    )
    guide.install_program("fuseki-server", command)


@pytest.fixture
def fuseki_primary(guide, fuseki_program):
    """Start the guide's primary, which logs to `patches/`, and return its dataset URL."""
    guide.run_page("guides/replicate-fuseki.md", "Start the primary")
    return guide.replace_ports("http://localhost:3030/ds")
