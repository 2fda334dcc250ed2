"""The same values in every column type that Arrow, pandas, Polars, NumPy and Python have for them."""

import dataclasses
import datetime
import decimal
import functools
import uuid
from collections.abc import Callable

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

UNITS = ("s", "ms", "us", "ns")


def arrow(kind):
    return f"arrow {kind}", lambda values: pa.table({"x": pa.array(values, kind)})


def arrow_from(name, make):
    return f"arrow {name}", lambda values: pa.table({"x": make(values)})


def pandas(dtype):
    return f"pandas {dtype}", lambda values: pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def pandas_from(name, make):
    return f"pandas {name}", lambda values: pd.DataFrame({"x": make(values)})


def polars(dtype):
    return f"polars {dtype}", lambda values: pl.DataFrame({"x": pl.Series(values, dtype=dtype)})


def numpy(dtype):
    return f"numpy {dtype}", lambda values: {"x": np.array(values, dtype)}


def objects(name, convert):
    return f"objects of {name}", lambda values: {"x": [None if each is None else convert(each) for each in values]}


def dictionary(kind):
    return arrow_from(f"dictionary of {kind}", lambda values: pa.array(values, kind).dictionary_encode())


@dataclasses.dataclass
class Family:
    """Four values, and the types that hold them and a missing one exactly."""

    values: list
    roles: tuple[str, ...]
    """Those that a column of them can be given."""
    types: list[tuple[str, Callable]]
    text: Callable = str
    """A value as a file of text and ONNX take it."""
    has_no_common_text: bool = False
    """Each library writes its own text for such a value, so only `text` is tried."""


def spark_vector(numbers):
    indices = [i for i, number in enumerate(numbers) if number]
    if len(indices) > 1:
        return {"type": 1, "size": None, "indices": None, "values": numbers}
    return {"type": 0, "size": len(numbers), "indices": indices, "values": [numbers[i] for i in indices]}


def spark_column(values):
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    return pa.array([each and spark_vector(each) for each in values], pa.struct(fields))


def lists_of(item):
    return [arrow(kind(item)) for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)]


def backward_views(values):
    """Its rows point at their items in the reverse order."""
    return pa.array(values[::-1], pa.list_view(pa.string())).take(np.arange(len(values))[::-1].copy())


def period_family(frequency):
    start = pd.Period("1969-11-30 22:58", frequency)
    types = [pandas(f"period[{frequency}]"), pandas("category"), pandas(object)]
    return Family([start + step for step in (0, 1, 5, 90)], ("sparse",), types, has_no_common_text=True)


WIDTHS = (8, 16, 32, 64)
MOMENTS = [
    datetime.datetime(1969, 12, 31, 23, 59, 58),
    datetime.datetime(2024, 2, 29),
    datetime.datetime(2024, 3, 31, 1, 30),
    datetime.datetime(2031, 7, 4, 12, 0, 7),
]
WORDS = ["a", 'say "hi", \\ too', "Köln, a name too long for a view", "007"]
INDIA = datetime.timezone(datetime.timedelta(hours=5, minutes=30))

FAMILIES = {
    "booleans": Family(
        [True, False, True, False],
        ("sparse", "dense"),
        [
            *map(arrow, [pa.bool_()]),
            arrow_from("bool8", lambda values: pa.array(values).cast(pa.int8()).view(pa.bool8())),
            *map(pandas, ["boolean", "bool[pyarrow]", "category", object, "Int8", "float64"]),
            polars(pl.Boolean),
            *(objects(kind.__name__, kind) for kind in (np.bool_, int, str)),
            objects("bool and int", lambda value: value or 0),
        ],
    ),
    "integers": Family(
        [0, 7, 100, 127],
        ("sparse", "dense"),
        [
            *(arrow(f"{sign}int{bits}") for sign in ("", "u") for bits in WIDTHS),
            *map(arrow, [pa.float32(), pa.float64(), pa.decimal32(5), pa.decimal64(9, 2), pa.decimal256(40)]),
            dictionary(pa.int64()),
            *(pandas(f"{sign}Int{bits}") for sign in ("", "U") for bits in (8, 64)),
            *map(pandas, ["float64", "Float32", "int64[pyarrow]", "category", "Sparse[float]", object]),
            *map(polars, [pl.Int8, pl.UInt16, pl.Int64, pl.UInt64, pl.Int128, pl.UInt128, pl.Object]),
            *map(numpy, ["float16", ">f8", np.longdouble]),
            *(objects(kind.__name__, kind) for kind in (np.uint8, np.array, decimal.Decimal)),
        ],
    ),
    "large integers": Family(
        [2**53, 2**53 + 1, 2**63, 2**64 - 1],
        ("sparse",),
        [
            *map(arrow, [pa.uint64(), pa.decimal128(20)]),
            *map(pandas, ["UInt64", object]),
            *map(polars, [pl.UInt64, pl.Int128]),
        ],
        has_no_common_text=True,  # pandas writes them through floats.
    ),
    "fractions": Family(
        [0.5, -2.25, 1000.5, 0.125],
        ("sparse", "dense"),
        [
            *map(arrow, [pa.float64(), pa.float32()]),
            *map(pandas, ["float64", "Float64", "double[pyarrow]", "category", object]),
            *map(polars, [pl.Float32, pl.Float64]),
            objects("Decimal", lambda value: decimal.Decimal(str(value))),
            objects("float32", np.float32),
        ],
        has_no_common_text=True,  # A decimal keeps its last zeros.
    ),
    "small fractions": Family(
        [0.0001, 0.00025, -0.1, 1e-05],
        ("sparse",),
        [arrow(pa.float64()), pandas("float64"), polars(pl.Float64)],
        has_no_common_text=True,  # Only Python writes 1e-05.
    ),
    "text": Family(
        WORDS,
        ("sparse",),
        [
            *map(arrow, [pa.string(), pa.large_string(), pa.string_view()]),
            dictionary(pa.string()),
            *map(pandas, ["str", "string[python]", "string[pyarrow]", "category", object]),
            *map(polars, [pl.String, pl.Categorical, pl.Enum(WORDS), pl.Object]),
            objects("str_", np.str_),
        ],
    ),
    "bytes": Family(
        [b"ab", b"cd", b"07", b"x-"],
        ("sparse",),
        [
            *map(arrow, [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2)]),
            pandas(object),
            polars(pl.Binary),
        ],
        text=bytes.decode,
        has_no_common_text=True,
    ),
    "uuids": Family(
        [uuid.UUID(int=number) for number in (0, 0x2009 << 100, 2**127 + 12345, 2**128 - 1)],
        ("sparse",),
        [pandas(object), polars(pl.Object), objects("str", str), arrow_from("uuid", lambda values: pa.array(values))],
        has_no_common_text=True,
    ),
    "dates": Family(
        [each.date() for each in MOMENTS],
        ("time", "sparse"),
        [
            *map(arrow, [pa.date32(), pa.date64()]),
            *map(pandas, ["datetime64[s]", "date32[pyarrow]", "period[D]", object]),
            polars(pl.Date),
            numpy("M8[D]"),
            objects("datetime64", np.datetime64),
        ],
    ),
    "timestamps": Family(
        MOMENTS,
        ("time", "sparse"),
        [
            *(arrow(pa.timestamp(unit, zone)) for unit in UNITS for zone in (None, "UTC")),
            arrow(pa.timestamp("us", "Europe/Berlin")),
            *(pandas(f"datetime64[{unit}]") for unit in ("s", "ns")),
            pandas_from("with a zone", lambda values: pd.to_datetime(values, utc=True).tz_convert("Asia/Kathmandu")),
            *map(pandas, ["category", object]),
            *map(polars, [pl.Datetime("ms"), pl.Datetime("ns", "UTC")]),
            objects("datetime with a zone", lambda value: value.replace(tzinfo=datetime.UTC).astimezone(INDIA)),
            objects("date and datetime", lambda value: value if value.hour else value.date()),
            objects("ISO text", datetime.datetime.isoformat),
        ],
    ),
    "times of day": Family(
        [each.time() for each in MOMENTS],
        ("sparse",),
        [
            *map(arrow, [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")]),
            pandas(object),
            polars(pl.Time),
        ],
    ),
    "durations": Family(
        [datetime.timedelta(minutes=minutes) for minutes in (0, 11, -90, 60 * 24 * 200)],
        ("dense", "sparse"),
        [
            *(arrow(pa.duration(unit)) for unit in UNITS),
            *(pandas(f"timedelta64[{unit}]") for unit in UNITS),
            pandas(object),
            *(polars(pl.Duration(unit)) for unit in UNITS[1:]),
            *map(numpy, ["m8[m]", "m8[ms]"]),
            objects("timedelta64", lambda value: np.timedelta64(value).astype("m8[m]")),
        ],
        text=lambda value: str(int(value.total_seconds())),
        has_no_common_text=True,
    ),
    **{f"periods of {frequency}": period_family(frequency) for frequency in ("Y", "Q", "M", "W", "h", "min")},
    "bins": Family(
        list(pd.interval_range(0.0, 4.0)),
        ("sparse",),
        [pandas("category"), pandas(object)],
        has_no_common_text=True,
    ),
    "lists of text": Family(
        [WORDS[:1], WORDS[1:3], WORDS, [*WORDS[3:], None]],
        ("multi",),
        [
            *lists_of(pa.string()),
            arrow_from("views in another order", backward_views),
            pandas(object),
            *map(polars, [pl.List(pl.String), pl.List(pl.Categorical)]),
            objects("tuple", tuple),
            objects("array", lambda value: np.array(value, object)),
        ],
        has_no_common_text=True,  # NumPy's text of a list is ambiguous.
    ),
    "lists of integers": Family(
        [[3], [3, 2**53 + 1], [0, 1, 3], [5, 5, 0, 1]],
        ("multi",),
        [
            *lists_of(pa.int64()),
            pandas(object),
            *map(polars, [pl.List(pl.UInt64), pl.List(pl.Int128)]),
            objects("array", np.array),
            objects("int and str", lambda value: [*value[:-1], str(value[-1])]),
        ],
    ),
    "vectors": Family(
        [[0.5, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0], [1.5, -2.0, 0.0, 8.0], [0.0, 0.0, 0.0, 3.0]],
        ("dense",),
        [
            *lists_of(pa.float64()),
            arrow(pa.list_(pa.float32(), 4)),
            arrow_from("Spark", spark_column),
            objects("Spark's dict", spark_vector),
            pandas(object),
            *map(polars, [pl.List(pl.Float32), pl.Array(pl.Float64, 4)]),
            objects("matrix", lambda value: np.reshape(value, (2, 2))),
        ],
        has_no_common_text=True,
    ),
}

UNREADABLE = {
    "map": functools.partial(pa.array, [[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
    "list of structs": functools.partial(pa.array, [[{"a": 1}], []]),
    "interval": functools.partial(pa.array, [(1, 2, 3), None], pa.month_day_nano_interval()),
    "union": lambda: pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]),
    "runs": functools.partial(pa.RunEndEncodedArray.from_arrays, [2], ["a"]),
    "list of views": functools.partial(pa.array, [[[1]], []], pa.list_(pa.list_view(pa.int8()))),
    "fiscal quarters": functools.partial(pd.Series, pd.period_range("2024", periods=2, freq="Q-MAR")),
    "long Spark vector": functools.partial(pa.array, [{"type": 0, "size": 2**18, "indices": [1], "values": [1.0]}] * 2),
    "damaged Spark vector": functools.partial(
        pa.array, [{"type": 0, "size": 3, "indices": indices, "values": [1.0, 2.0]} for indices in ([0, 1], [1, 3])]
    ),
}
