"""`python -m tests.simulation SEEDS [FIRST]`"""

import logging
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.world import run_simulation


def run_seed(seed):
    logging.disable()
    try:
        return run_simulation(seed)
    except BaseException as error:
        error.add_note(f"To replay: python -m tests.simulation 1 {seed}")
        raise


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    faults = Counter()
    with ProcessPoolExecutor() as pool:
        for injected in pool.map(run_seed, range(first, first + count), chunksize=50):
            faults.update(injected)
    print(f"{count:,} seeds kept the guarantee under {faults.total():,} faults: {dict(faults)}")
