import random

import pytest

from syncd.terms import XSD
from syncd.terms.literal_values import LiteralMerging, parse_literal
from syncd.terms.style_detection import detect_style

DATATYPES = ["integer", "int", "long", "decimal", "double", "float", "date", "dateTime"]


def generate_digits(rng, max_count):
    return "".join(rng.choices("0000123456789", k=rng.randint(0, max_count)))


def generate_lexical_form(rng):
    fraction = rng.choice(["", "." + generate_digits(rng, rng.choice([3, 17]))])
    if rng.random() < 0.5:
        return rng.choice(["", "", "-", "+"]) + generate_digits(rng, 9) + fraction
    date = rng.choice(["2024-02-29", "2023-02-30", "0001-01-01", "9999-12-31"])
    time = rng.choice(["T24:00:00", "T23:59:60", "T10:30:00", "T00:00:00", "T17:04:09"])
    zone = rng.choice(["", "Z", "+00:00", "-00:00", "+05:30", "-14:00"])
    return date + rng.choice(["", time + fraction]) + zone


@pytest.mark.parametrize("merging", LiteralMerging)
def test_sample_has_the_partition_and_style_of_its_literal(merging):
    rng = random.Random(1)
    for _ in range(4000):
        term = f'"{generate_lexical_form(rng)}"^^<{XSD}{rng.choice(DATATYPES)}>'
        value = parse_literal(term, merging)
        assert detect_style(term, merging) == (value and (value.partition, value.style)), term
