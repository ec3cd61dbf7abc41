"""Seeded patch logs: products whose descriptions are added, changed and deleted."""

import random
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

SCHEMA = "https://schema.org/"
XSD = "http://www.w3.org/2001/XMLSchema#"
PROPERTIES = [
    f"<{SCHEMA}{name}>"
    for name in ("name", "category", "position", "description", "brand", "sku", "weight", "url")
]
WORDS = [
    "amber",
    "birch",
    "cedar",
    "delta",
    "ember",
    "flint",
    "grove",
    "harbor",
    "indigo",
    "juniper",
]
GRAPHS = [f"<https://example.org/graph/{number}>" for number in range(3)]

TermGenerator = Callable[[random.Random, int], str]


def generate_words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(WORDS, k=count))


def generate_plain_object(rng: random.Random, number: int) -> str:
    match number % 4:
        case 0:
            return f'"{generate_words(rng, 3)}"@en'
        case 1:
            return f"<https://example.org/category/{rng.randrange(5000)}>"
        case 2:
            return f'"{rng.randrange(10**6)}"^^<{XSD}integer>'
    return f'"{generate_words(rng, 4)} {number}"'


def generate_plain_subject(rng: random.Random, number: int) -> str:
    return f"<https://example.org/product/{number}>"


def generate_transactions(
    count: int,
    rows: int,
    seed: int = 1,
    subject: TermGenerator = generate_plain_subject,
    value: TermGenerator = generate_plain_object,
) -> Iterator[str]:
    """Yield `count` patches in Jena's layout. About 20% of the rows delete older quads."""
    rng, previous, added_count = random.Random(seed), None, 0
    live_quads: deque[str] = deque()
    for _ in range(count):
        patch_id = uuid.UUID(int=rng.getrandbits(128), version=4)
        lines = [f"H id <uuid:{patch_id}> .\n"]
        lines += [f"H prev <uuid:{previous}> .\n"] * bool(previous)
        lines.append("TX .\n")
        deletes = min(round(rows / 5), max(len(live_quads) - count * rows // 4, 0))
        lines += [f"D {live_quads.popleft()}" for _ in range(deletes)]
        for _ in range(rows - deletes):
            item, property_index = divmod(added_count, len(PROPERTIES))
            terms = (
                subject(rng, item),
                PROPERTIES[property_index],
                value(rng, added_count),
                GRAPHS[item % 3],
            )
            live_quads.append(f"{' '.join(terms)} .\n")
            lines.append(f"A {live_quads[-1]}")
            added_count += 1
        previous = patch_id
        yield "".join([*lines, "TC .\n"])


def write_log(path: Path, count: int, rows: int, **generator_options: object) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(generate_transactions(count, rows, **generator_options))
    return path
