"""Coverage-guided fuzzing of the patch readers: `python -m tests.fuzz -max_total_time=600`."""

import logging
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["syncd"]):
    from syncd.errors import Waiting
    from syncd.formats.patch_text.reader import read_text
    from syncd.formats.patch_thrift.reader import read_binary
    from syncd.formats.patch_thrift.writer import RDFChangesWriterBinary
    from syncd.formats.registry import is_binary, read_events, send_events
    from syncd.formats.transactions import EndOfInputMode, read_transactions

from tests.patch_events import assemble_events, flatten_events, split_chunks

SEEDS = [
    b'H id <uuid:1> .\nH prev <uuid:0>\nTX .\nPA "a" <urn:a> .\nPD "a" <urn:g> .\nTC .\nZ .\n',
    b"TB .\nA _:b <urn:p> 1.5e3 <urn:g> .\nD <_:b> <urn:p> true .\nTA .\n",
    b'A <urn:s> <urn:p> "\\u00e9\\n\xc3\xa9"@en-GB--ltr .\r\n',
    b'A <urn:s> <urn:p> """a\nb"""^^<urn:t> .',
    b"A << <urn:s> <urn:p> 'x' >> <urn:p> <<( _:b <urn:p> <urn:o> )>> . # note\n",
]


def check_readers_agree(data):
    expected = flatten_events(read_events([data]))
    assert flatten_events(read_events(split_chunks(data, len(data) % 13 + 1))) == expected
    if is_binary(data):
        assert flatten_events(read_binary([data], fast=False)) == expected
    else:
        assert flatten_events(read_text([data], fast=False)) == expected
        assert assemble_events(read_events([data], assemble=True)) == assemble_events(
            read_text([data])
        )
    for ending in EndOfInputMode:
        with suppress(Waiting):
            for transaction in read_transactions(read_events([data]), "fuzz", ending):
                for row in transaction.rows:
                    line = f"{' '.join(row)} .\n".encode()
                    assert [rows for _, rows, *_ in read_text([line])] == [[row]]


def write_seeds(directory):
    for number, text in enumerate(SEEDS):
        (directory / f"{number}.rdfp").write_bytes(text)
        with (directory / f"{number}.trp").open("wb") as out, RDFChangesWriterBinary(out) as writer:
            send_events(read_text([text]), writer, "seed")


if __name__ == "__main__":
    logging.disable()
    corpus = Path(tempfile.mkdtemp(prefix="syncd-fuzz-"))
    write_seeds(corpus)
    atheris.Setup(
        [*sys.argv, "-timeout=10", f"-artifact_prefix={corpus}/", str(corpus)], check_readers_agree
    )
    atheris.Fuzz()
