"""Part of the fault run: workers share the work by file."""

import pytest

from tests.servers.blazegraph import Blazegraph
from tests.stores.fault_run import run_with_faults


@pytest.mark.interop
def test_store_ends_equal_to_the_log(tmp_path, log):
    run_with_faults(Blazegraph, tmp_path, log)
