"""Half of the fault run: two workers share the work by file."""

import pytest

from tests.servers.rdf4j import Rdf4j
from tests.servers.virtuoso import Virtuoso
from tests.stores.fault_run import run_with_faults


@pytest.mark.interop
@pytest.mark.parametrize("kind", [Rdf4j, Virtuoso])
def test_store_ends_equal_to_the_log(kind, tmp_path, log):
    run_with_faults(kind, tmp_path, log)
