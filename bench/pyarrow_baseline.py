"""From a CSV in Criteo's shape to encoded ids, with pyarrow on two threads. Prints the seconds as JSON."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.csv

from workloads import DENSE_NAMES, SPARSE_NAMES


def read_seconds(path: str) -> float:
    """Its threaded reader, told the types, and then each sparse column on a thread of its own."""
    pa.set_cpu_count(2)
    types = {**dict.fromkeys(["label", *DENSE_NAMES], pa.float32()), **dict.fromkeys(SPARSE_NAMES, pa.string())}
    began_at = time.perf_counter()
    table = pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(column_types=types))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: table[name].dictionary_encode(), SPARSE_NAMES))
    return time.perf_counter() - began_at


if __name__ == "__main__":
    print(json.dumps({"read_seconds": read_seconds(sys.argv[1])}))
