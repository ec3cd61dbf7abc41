"""The HTTP client's tests use the stores' fixtures."""

from tests.stores.conftest import (
    add_proxy,
    create_replica,
    oxigraph_replica,
    retry_delays,
    start_server,
)

__all__ = ["add_proxy", "create_replica", "oxigraph_replica", "retry_delays", "start_server"]
