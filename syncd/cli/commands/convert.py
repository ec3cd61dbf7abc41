"""`syncd convert`."""

import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from io import BufferedIOBase
from typing import Any, cast

import click

from syncd.cli.flags import MAPPING_FLAGS, Flag, FlagOption, pop_flag_values
from syncd.cli.patch_output import create_patch_writer
from syncd.errors import ConfigError, UsageError
from syncd.filesystem.compression import check_archive, open_file, read_chunks
from syncd.formats.patch_events import Event
from syncd.formats.rdf.file_types import is_rdf_document
from syncd.formats.registry import read_events, send_events
from syncd.operations import conversion
from syncd.operations.convert_input import ConvertOptions, read_document_events
from syncd.sources.snapshot.dump_reader import Labels

_FORMATS_BY_OPTION = {
    "config": ["nquads"],
    "name": ["nquads"],
    "default-graph": ["nquads"],
    "state-graph": ["nquads"],
    "blank-nodes": ["nquads", "update"],
    "skolem-base": ["nquads", "update"],
}


@click.command()
@click.argument("file")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["update", "text", "binary", "nquads"]),
    required=True,
    help="The output format.",
)
@click.option(
    "--labels",
    type=click.Choice(["jena", "plain"]),
    help="The encoding of the log's blank-node labels in the dump.",
)
@click.option("--config", metavar="FILE", help="Use the mapping of a pipeline in this YAML file.")
@click.option("--name", metavar="NAME", help="The name of that pipeline.")
def convert(
    file: str,
    output_format: str,
    labels: Labels | None,
    config: str | None,
    name: str | None,
    **flag_values: Any,
) -> None:
    """Print a patch or an RDF file in another syntax.

    FILE is - for a patch on standard input. update contains only committed transactions. nquads
    writes a dump as a pipeline would store it, for a store's own bulk loader.

    \b
    Examples:
      syncd convert change.rdfp --format update
      syncd convert change.trp.gz --format text
      syncd convert backup.nq.gz --format nquads --labels jena > load.nq
    """
    flags = pop_flag_values(MAPPING_FLAGS, flag_values)
    option_names = [flag.name for flag in flags]
    option_names += ["config"] * (config is not None) + ["name"] * (name is not None)
    _check_usage(file, output_format, option_names, labels)
    # The settings model is slow to import.
    options = _load_options(config, name, flags) if option_names else ConvertOptions()
    options.labels = labels or options.labels
    source = "standard input" if file == "-" else file
    events = _read_input(file, source, options, output_format)
    if options.ignore_bad_tuples:
        events = conversion.drop_bad_rows(events, source)
    if output_format == "update":
        conversion.write_update(events, source, sys.stdout, options.skolem_base)
    elif output_format == "nquads":
        conversion.write_nquads(events, source, sys.stdout, options)
    else:
        with create_patch_writer(output_format) as writer:
            send_events(events, writer, source)


convert.params += map(FlagOption, MAPPING_FLAGS)


def _check_usage(
    file: str, output_format: str, option_names: list[str], labels: Labels | None
) -> None:
    for option in option_names:
        if output_format not in (formats := _FORMATS_BY_OPTION.get(option, [output_format])):
            message = f"--{option} is only for --format {' or '.join(formats)}"
            raise UsageError(message, code="invalid-usage")
    if file != "-" and (os.path.isdir(file) or not os.path.exists(file)):
        raise ConfigError(
            "the input file does not exist",
            code="convert-input-not-found",
            where=file,
            hint="Specify one file, or -.",
        )
    check_archive(file)
    if (output_format == "nquads" or labels) and not is_rdf_document(file):
        raise UsageError(
            "--format nquads and --labels require an RDF document, but the file has no RDF "
            "extension",
            code="invalid-usage",
            where=file,
            hint="Specify a file such as dump.nq.gz. To get the quads of a patch, sync it.",
        )


def _load_options(config: str | None, name: str | None, flags: dict[Flag, Any]) -> ConvertOptions:
    from syncd.cli.pipeline_selection import PipelineSelection
    from syncd.config.loader import validate_settings
    from syncd.config.settings import MappingSettings
    from syncd.config.transformer_factory import build_transformers

    options = ConvertOptions()
    settings: MappingSettings
    if config is None and name is None:
        settings = validate_settings(MappingSettings, {flag.name: flags[flag] for flag in flags})
    else:
        configured = PipelineSelection(None, None, config, name, flags).activate_single_pipeline()
        settings = configured.pipeline_settings
        transformers = build_transformers(settings, configured.get_state_directory(), True)
        if transformers.states:
            raise ConfigError(
                f"pipeline {settings.name} creates versions, and a bulk loader cannot index them",
                code="bulk-load-unsupported",
                hint="Load the dump as the pipeline's snapshot instead.",
            )
        options.transformers = transformers.wrappers
        options.labels = settings.snapshot.labels if settings.snapshot else None
    options.skolem_base = settings.get_skolem_base()
    options.state_graph = settings.state_graph
    options.default_graph = settings.default_graph
    options.global_bnode_identity = settings.global_bnode_identity
    options.ignore_bad_tuples = settings.ignore_bad_tuples
    options.reader = settings.build_document_reader()
    return options


def _read_input(
    file: str, source: str, options: ConvertOptions, output_format: str
) -> Iterator[Event]:
    if is_rdf_document(file):
        yield from read_document_events(file, options, is_snapshot=output_format == "nquads")
        return
    standard_input = cast(BufferedIOBase, sys.stdin.buffer) if file == "-" else None
    with nullcontext(standard_input) if standard_input else open_file(file) as stream:
        chunks = read_chunks(stream, source)
        yield from read_events(chunks, assemble=True, rows_only=output_format == "update")
