"""Random logs, cut at random bytes, at random batch sizes, against a plain set."""

import random

import pytest

from syncd.terms import XSD
from tests.support import build_patch, format_integer, read_quads, run_cli

# Each lexical form, with what the store then holds.
SUBJECTS = {"<urn:s>": "<urn:s>", "_:b": "<urn:syncd:genid:b>", "<_:b>": "<urn:syncd:genid:b>"}
OBJECTS = {
    "1": format_integer(1),
    format_integer(1): format_integer(1),
    '"x"': '"x"',
    f"'x'^^<{XSD}string>": '"x"',
    '"Łódź 😀"@PL': '"Łódź 😀"@pl',
    '"""a\nTC .\nb"""': '"a\\nTC .\\nb"',
    '"C:\\\\u0041 \\" } ; DROP ALL #"': '"C:\\\\u0041 \\" } ; DROP ALL #"',
    "<<( _:b <urn:p> 1 )>>": f"<<( <urn:syncd:genid:b> <urn:p> {format_integer(1)} )>>",
}
GRAPHS = {"": "", "<urn:x-arq:DefaultGraph>": "", "<urn:g>": "<urn:g>"}


def generate_log(rng):
    """The log's bytes, and the data after choices length at which it changes."""
    data, state, states = b"", set(), {0: set()}
    line_end = rng.choice(["\n", "\r\n"])
    for number in range(rng.randint(1, 12)):
        rows, changed = [f"H id <urn:{number}>", "TX"], set(state)
        for _ in range(rng.randint(0, 5)):
            op = rng.choice("AAD")
            s, o, g = (rng.choice(list(choices)) for choices in (SUBJECTS, OBJECTS, GRAPHS))
            rows.append(f"{op} {s} <urn:p> {o} {g}")
            quad = (SUBJECTS[s], "<urn:p>", OBJECTS[o], GRAPHS[g])
            (changed.add if op == "A" else changed.discard)(quad)
        rows.append("TC" if rng.random() < 0.8 else "TA")
        state = changed if rows[-1] == "TC" else state
        data += "".join(f"{line_end}{row} ." for row in rows).encode()
        states[len(data)] = state
    return data, states


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_store_equals_the_committed_prefix(log, oxigraph, seed):
    rng = random.Random(seed)
    data, states = generate_log(rng)
    for cut in [*sorted(rng.sample(range(len(data)), 3)), len(data)]:
        (log / "p.rdfp").write_bytes(data[:cut])
        result = run_cli("sync", log, "--to", oxigraph.url, "--batch-size", rng.randint(1, 20))
        committed_size = max(length for length in states if length <= cut)
        assert result.code == (75 if data[committed_size:cut].strip() else 0), result.err
        assert read_quads(oxigraph.url) == states[committed_size]


LEXICAL_FORMS = [
    *("1.5", "1.50", "01", "1", f'"1"^^<{XSD}int>', "2", "true", f'"1"^^<{XSD}boolean>'),
    *(f'"2027-01-05T09:00:00{zone}"^^<{XSD}dateTime>' for zone in ("Z", "+00:00", ".0Z")),
    *(f'"{span}"^^<{XSD}duration>' for span in ("PT60M", "PT1H")),
    *(f"<<( <urn:s> <urn:p> {number} )>>" for number in ("1", "01")),
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_batching_never_changes_the_result_where_values_merge(log, oxigraph, seed):
    rng = random.Random(seed)
    for subject in range(20):
        forms = LEXICAL_FORMS[(start := rng.randrange(len(LEXICAL_FORMS))) : start + 3]
        with (log / "p.rdfp").open("a") as file:
            for _ in range(4):
                rows = [
                    f"{rng.choice('AD')} <urn:{subject}> P {rng.choice(forms)}"
                    for _ in range(rng.randint(1, 3))
                ]
                file.write(build_patch(f"[{' / '.join(rows)}]"))
    results = []
    for size in (1, 10_000):
        oxigraph.clear()
        assert run_cli("sync", log, "--to", oxigraph.url, "--batch-size", size).code == 0
        results.append(read_quads(oxigraph.url))
    assert results[0] and results[0] == results[1]


def test_ordinary_updates_of_a_value_share_a_batch(log, store):
    updates = " ".join(f"[D S P {n} / A S P {n + 1} / A S P -1]" for n in range(50))
    (log / "p.rdfp").write_text(build_patch(updates))
    assert run_cli("sync", log, "--to", store, "--json").json["batches"] == 1
