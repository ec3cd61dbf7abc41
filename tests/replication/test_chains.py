"""Chains of small requests, which one read of the cursor confirms."""

from contextlib import closing, suppress
from itertools import count

import pytest

from syncd.config.loader import validate_settings
from syncd.config.pipeline_factory import BuildOptions, build_pipelines
from syncd.config.settings import Settings
from syncd.errors import DataError, InvalidTransactionError, OutcomeUnknown, TryLater
from syncd.replication.retry import catch_up
from tests.proxy import Proxy, Response
from tests.support import build_patch, read_integer_objects, run_cli

NUMBERS = list(range(101, 113))


@pytest.fixture
def proxy(oxigraph):
    with Proxy(oxigraph.url) as proxy:
        yield proxy


@pytest.fixture
def pipeline(log, proxy):
    """A pipeline with a stopped clock, which has committed the first of twelve files."""
    for index, number in enumerate(NUMBERS, 1):
        (log / f"patch-{index}.rdfp").write_text(build_patch(f"[A S P {number}]"))
    fields = {"source": str(log), "target": proxy.url, "batch-size": 1}
    settings = validate_settings(Settings, {"pipelines": [fields]})
    (pipeline,) = build_pipelines(settings, settings.pipelines[0], BuildOptions())
    pipeline.clock = lambda: 0
    with closing(pipeline):
        catch_up(pipeline, is_done=lambda: pipeline.statistics.batches > 0)
        assert pipeline.statistics.transactions == 1
        yield pipeline


def remove_guard(request):
    """Model a request that passed its guard earlier, and commits now."""
    return request._replace(body=request.body.rpartition(b"WHERE")[0] + b"WHERE {}")


def replace_response(proxy, number, response):
    """Respond to each update that holds `number`, without forwarding it."""

    def intercept(request):
        is_match = request.is_update and f'"{number}"^^'.encode() in request.body
        return response if is_match else proxy.forward_request(request)

    proxy.intercept = intercept


@pytest.mark.parametrize(("tick_seconds", "expected_query_count"), [(0, 1), (1, 11)])
def test_chain_has_one_read_until_its_deadline(
    pipeline, proxy, oxigraph, log, tick_seconds, expected_query_count
):
    requests, ticks = [], count(1)
    pipeline.clock = lambda: next(ticks) * tick_seconds
    proxy.intercept = lambda request: requests.append(request) or proxy.forward_request(request)
    catch_up(pipeline)
    assert sum(request.is_update for request in requests) == 11
    assert sum(not request.is_update for request in requests) == expected_query_count
    assert pipeline.statistics.transactions == pipeline.statistics.batches == 12
    assert read_integer_objects(oxigraph.url) == NUMBERS
    (log / "patch-6.rdfp").write_text(build_patch("[A S P 0]"))
    assert "patch-6.rdfp" in run_cli("sync", log, "--to", proxy.url).err


def test_refusal_in_a_chain_halts_after_the_earlier_transactions(pipeline, proxy, oxigraph):
    replace_response(proxy, 106, Response(400, b"error at 1:1: expected a term"))
    with pytest.raises(InvalidTransactionError, match=r"patch-6\.rdfp"):
        catch_up(pipeline)
    assert pipeline.statistics.transactions == 5
    assert read_integer_objects(oxigraph.url) == NUMBERS[:5]


def test_false_success_in_a_chain_is_detected_and_not_counted(pipeline, proxy, oxigraph):
    replace_response(proxy, 106, Response(204))
    pipeline.run_step()
    with pytest.raises(OutcomeUnknown, match="does not return the update"):
        pipeline.run_step()
    assert pipeline.statistics.transactions == 5
    assert read_integer_objects(oxigraph.url) == NUMBERS[:5]
    proxy.intercept = proxy.forward_request
    catch_up(pipeline)
    assert pipeline.statistics.transactions == 12
    assert read_integer_objects(oxigraph.url) == NUMBERS


def test_chain_stops_at_a_seek_that_overlapped_a_request(pipeline, proxy, oxigraph, log):
    def intercept(request):
        if request.is_update and b'"106"^^' in request.body:
            assert run_cli("seek", log, "--to", proxy.url, "--at", "end").code == 0
            request = remove_guard(request)
        return proxy.forward_request(request)

    proxy.intercept = intercept
    with pytest.raises(DataError, match="raced with a seek"):
        catch_up(pipeline)
    assert read_integer_objects(oxigraph.url) == NUMBERS[:6]


def test_seek_succeeds_although_the_cursor_moves_after_each_read(pipeline, oxigraph, log):
    for number in range(13, 40):
        (log / f"patch-{number}.rdfp").write_text(build_patch(f"[A S P {100 + number}]"))
    pipeline.clock = count().__next__
    with Proxy(oxigraph.url) as command_proxy:

        def intercept(request):
            if request.is_update:
                with suppress(TryLater):
                    pipeline.run_step()
            return command_proxy.forward_request(request)

        command_proxy.intercept = intercept
        assert run_cli("seek", log, "--to", command_proxy.url, "--at", "end").code == 0
    expected = read_integer_objects(oxigraph.url)
    catch_up(pipeline)
    assert read_integer_objects(oxigraph.url) == expected == NUMBERS[:8]


@pytest.mark.parametrize("is_overlapped", [False, True])
def test_reset_with_clear_during_a_chain_loses_no_data(
    pipeline, proxy, oxigraph, log, is_overlapped
):
    """A request that passed its guard before the reset commits after it."""

    def intercept(request):
        if request.is_update and b'"106"^^' in request.body:
            proxy.intercept = proxy.forward_request
            assert run_cli("reset", log, "--to", proxy.url, "--clear", "default", "--yes").code == 0
            request = remove_guard(request) if is_overlapped else request
        return proxy.forward_request(request)

    proxy.intercept = intercept
    catch_up(pipeline)
    assert read_integer_objects(oxigraph.url) == NUMBERS


def test_reset_takes_effect_although_the_cursor_moves_after_each_read(
    pipeline, proxy, oxigraph, log
):
    pipeline.clock = count().__next__
    with Proxy(oxigraph.url) as command_proxy:

        def intercept(request):
            if request.is_update:
                pipeline.run_step()
            return command_proxy.forward_request(request)

        command_proxy.intercept = intercept
        options = "--to", command_proxy.url, "--clear", "default", "--yes"
        assert run_cli("reset", log, *options).code == 0
    catch_up(pipeline)
    assert read_integer_objects(oxigraph.url) == NUMBERS
