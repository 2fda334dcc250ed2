"""A value means the same in every type and on every path: file, frame, single row, estimator and ONNX."""

import datetime
import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import shoal
from column_types import FAMILIES, UNREADABLE, spark_column
from shoal._export import graph
from shoal.model.ctr import FM, LR
from shoal.preprocessing import BatchMapper
from shoal.sklearn import NeuralNetClassifier
from support import ROOT, command_predictions, write

ROWS = 20
_random = np.random.default_rng(0)
# Each of a family's four values and the missing one comes four times, and has its own share of clicks.
PICKS = _random.permutation(ROWS) % 5
LABELS = (np.argsort(np.argsort(PICKS, kind="stable")) % 4 < np.array([4, 0, 3, 1, 2])[PICKS]).astype(int)
FIRSTS = [int(np.argmax(pick == PICKS)) for pick in range(5)]


def train(data, model=LR, preprocessor=None, **options):
    settings = {"epochs": 3, "optimizer_args": {"lr": 0.1}, "num_threads": 1, "keep_ids": True, "verbose": False}
    trainer = shoal.NeuralNetTrainer(model, None, {"train": data}, options, preprocessor=preprocessor, **settings)
    return trainer.run().model


def labelled(data):
    if isinstance(data, pa.Table):
        return data.append_column("label", [LABELS])
    return data.with_columns(label=LABELS) if isinstance(data, pl.DataFrame) else {**data, "label": LABELS}


def values_in(data):
    """A few of the rows, as their library hands them out."""
    column = data["x"].to_pylist() if isinstance(data, pa.Table) else list(data["x"])
    return [column[row].to_list() if isinstance(column[row], pl.Series) else column[row] for row in FIRSTS]


def files_of(data, with_text):
    """The files that the data's own library can write. A second column keeps missing values from being blank lines."""
    if isinstance(data, pa.Table):
        data = data.append_column("other", [LABELS])
        writers = {"parquet": lambda path: pq.write_table(data, path), "csv": lambda path: pa.csv.write_csv(data, path)}
    elif isinstance(data, pl.DataFrame):
        data = data.with_columns(other=LABELS)
        writers = {"parquet": data.write_parquet, "csv": data.write_csv, "jsonl": data.write_ndjson}
        # Parquet has no type for these, and Polars would write them in a way of its own.
        if data["x"].dtype in (pl.Object, pl.Int128, pl.UInt128, pl.List(pl.Int128)):
            return
    elif isinstance(data, dict):
        return
    else:
        data = data.assign(other=LABELS)
        writers = {
            "parquet": data.to_parquet,
            "csv": lambda path: data.to_csv(path, index=False),
            "jsonl": lambda path: data.to_json(path, orient="records", lines=True, date_format="iso"),
        }
    for ending, save in writers.items():
        if with_text or ending == "parquet":
            try:
                save(f"rows.{ending}")
            except (pa.ArrowException, pl.exceptions.PolarsError, TypeError, ValueError, OverflowError):
                continue
            yield f"rows.{ending}"


def text_of(family, value):
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return None if value is None else family.text(value)


def onnx_inputs(family, role, values):
    if role == "time":
        times = pd.DatetimeIndex(values)
        parts = {"x.hour": times.hour, "x.weekday": times.day_of_week}
        return {name: np.array(["" if n != n else f"{n:.0f}" for n in part], object) for name, part in parts.items()}
    if role == "multi":
        rows = [[*(each or []), *[None] * 4][:4] for each in values]
        return {"x": np.array([["" if item is None else str(item) for item in row] for row in rows], object)}
    if role == "sparse":
        return {"x": np.array([text_of(family, each) or "" for each in values], object)}
    numbers = [each.total_seconds() if isinstance(each, datetime.timedelta) else each for each in values]
    return {"x": np.array([np.full(np.shape(family.values[0]), np.nan if n is None else n) for n in numbers], "f")}


def onnx_predictions(model, inputs):
    model.export_onnx("model.onnx")
    return onnxruntime.InferenceSession("model.onnx").run(["prediction"], inputs)[0]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_value_means_the_same_in_every_type_and_on_every_path(name):
    family, faults = FAMILIES[name], []
    values = [[*family.values, None][pick] for pick in PICKS]
    tables = {kind: make(values) for kind, make in family.types}
    texts = [text_of(family, value) for value in values]
    pd.DataFrame({"x": texts, "other": 0}).to_csv("plain.csv", index=False)
    write("plain.jsonl", "".join(json.dumps({"x": text}) + "\n" for text in texts))

    def compare(path, expected, predict, *arguments):
        try:
            if not np.allclose(actual := predict(*arguments), expected, rtol=0, atol=1e-5):
                faults.append(f"{path}: {np.abs(actual - expected).max():.2g} apart")
        except (shoal.InputError, shoal.ShoalWarning) as error:
            faults.append(f"{path}: {error}")

    def compare_paths(path, model, data, expected, with_text):
        compare(f"{path}, predict", expected, model.predict, data)
        compare(f"{path}, rows", expected[FIRSTS], lambda: [model.predict_row({"x": x}) for x in values_in(data)])
        for file in files_of(data, with_text):
            compare(f"{path}, {file}", expected, model.predict, file)

    first = next(iter(tables.values()))
    for role in family.roles:
        options = {f"{role}_columns": ["x"]}
        model = train(labelled(first), **options)
        expected = model.predict(first)
        assert len(set(expected.round(4))) >= min(len(set(texts)), 4)
        estimator = NeuralNetClassifier(LR, max_epochs=2, train_split=None, dataset_options=options, verbose=False)
        served = estimator.fit(first, LABELS).model_.predict(first)[:, None]
        for kind, data in tables.items():
            path = f"{kind} as {role}"
            compare_paths(path, model, data, expected, not family.has_no_common_text)
            own = train(labelled(data), **options)
            compare(f"{path}, trained on", own.predict(data), own.predict, first)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
                compare(f"{path}, estimator", np.hstack([1 - served, served]), estimator.predict_proba, data)
        for file in ("plain.csv", "plain.jsonl"):
            compare(f"{file} as {role}", expected, model.predict, file)
        compare(f"ONNX as {role}", expected, onnx_predictions, model, onnx_inputs(family, role, values))

    # Types differ in the role that is guessed for them, and each must then agree with itself and with the first.
    for kind, data in tables.items():
        model = train(labelled(data))
        expected = model.predict(data)
        compare_paths(f"{kind}, guessed", model, data, expected, with_text=False)
        compare(f"{kind}, guessed, served as the first", expected, model.predict, first)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", UNREADABLE)
def test_another_type_is_refused_by_name_unless_it_is_ignored(name):
    data = {"x": UNREADABLE[name](), "price": [1.5, 2.5], "label": [0, 1]}
    with pytest.raises(shoal.InputError, match='column "x"'):
        train(data)
    expected = train({"price": data["price"], "label": data["label"]}).predict(data)
    np.testing.assert_array_equal(train(data, ignore_columns=["x"]).predict(data), expected)


def test_the_command_reads_parquets_own_types_as_python_does():
    names = ("uuids", "durations", "periods of M")
    columns = {name: pa.array(pd.Series([FAMILIES[name].values[pick % 4] for pick in PICKS])) for name in names}
    vectors = [FAMILIES["vectors"].values[pick % 4] for pick in PICKS]
    model = train({**columns, "tags": vectors, "label": LABELS}, FM, dense_columns=["tags"])
    model.save("model")
    pq.write_table(pa.table({**columns, "tags": spark_column(vectors), "label": LABELS}), "rows.parquet")
    expected = model.predict({**columns, "tags": vectors})
    np.testing.assert_allclose(command_predictions("model", "rows.parquet"), expected, atol=1e-6)
    np.testing.assert_allclose(train("rows.parquet", FM).predict("rows.parquet"), expected, atol=1e-6)


def test_a_duration_is_its_seconds():
    data = {"x": pa.array([1500, -250, None], pa.duration("ms")), "label": [0, 1, 0]}
    assert train(data, scale_dense=False).to_tensors(data)["dense"][:, 0].tolist() == [1.5, -0.25, 0]


def test_text_that_is_more_than_a_boolean_keeps_true_and_1_apart():
    data = {"x": ["true", "1", "maybe"] * 4, "label": [1, 0, 0] * 4}
    assert len(set(train(data).to_tensors(data)["keys"][:, 0].tolist())) == 3


@pytest.fixture
def rich():
    return train(
        {
            "price": PICKS / 2,
            "item": PICKS.astype(str),
            "tags": [["a", "b"][: 1 + pick % 2] for pick in PICKS],
            "at": [datetime.date(2024, 1, 1 + int(pick)) for pick in PICKS],
            "user": [None if pick == 4 else {"city": f"c{pick}", "age": pick + 0.5} for pick in PICKS],
            "label": LABELS,
        },
        na=["-999", "Unknown"],
        multi_columns={"tags": 8},
    )


ROW = {"price": 1.0, "item": "1", "tags": ["a"], "at": "2024-01-02", "user": {"city": "c1", "age": 1.5}}
FLAT_ROW = {**{name: value for name, value in ROW.items() if name != "user"}, "user.city": "c1", "user.age": 1.5}


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("item", ["1"], 'column "item" holds lists'),
        ("item", ("1", 2), 'column "item" holds lists'),
        ("item", np.array([1, 2]), 'column "item" holds lists'),
        ("at", ["2024-01-02"], 'column "at" holds lists'),
        ("price", [1.0, 2.0], 'column "price" is dense'),
        ("item", 2.0**53, 'column "item" holds the id .* as a float'),
        ("item", "\udc80", "column 'item' holds .* not valid Unicode"),
    ],
)
def test_a_single_row_is_refused_where_a_table_is(rich, column, value, message):
    row = {**FLAT_ROW, column: value}
    with pytest.raises(shoal.InputError, match=message):
        rich.predict({name: [each] for name, each in row.items()})
    with pytest.raises(shoal.InputError, match=message):
        rich.predict_row(row)


@pytest.mark.parametrize(("column", "value"), [("price", np.inf), ("tags", ["a"] * 8 + ["b"] * 5), ("at", "soon")])
def test_a_single_row_warns_where_a_table_does(rich, column, value):
    row = {**FLAT_ROW, column: value}
    with pytest.warns(shoal.ShoalWarning, match=f'column "{column}"') as table_warnings:
        expected = rich.predict({name: [each] for name, each in row.items()})
    with pytest.warns(shoal.ShoalWarning) as row_warnings:
        assert rich.predict_row(row) == pytest.approx(expected[0], abs=1e-6)
    assert [str(each.message) for each in row_warnings] == [
        str(each.message).replace("the dict", "the row") for each in table_warnings
    ]
    assert row_warnings[0].filename == __file__


def test_a_single_row_may_lack_a_struct_or_its_fields(rich):
    users = [ROW["user"], None, {"city": "c1"}, {}]
    expected = rich.predict({**{name: [value] * 4 for name, value in ROW.items()}, "user": users})
    np.testing.assert_allclose([rich.predict_row({**ROW, "user": user}) for user in users], expected, atol=1e-6)


def test_onnx_reads_infinite_values_the_models_na_and_long_lists_as_the_model_does(rich):
    data = {
        "price": [np.inf, -np.inf, -999, 1, 1, 1, 1],
        "item": ["1", "1", "1", "-999.0", "UNKNOWN", "1", "1"],
        "tags": [["a"]] * 5 + [["a"] * 8 + ["b"] * 5, ["unknown", "", *["a"] * 7, "b", "b"]],
        "user.city": ["c1"] * 7,
        "user.age": [1.5] * 7,
    }
    with pytest.warns(shoal.ShoalWarning):
        expected = rich.predict({**data, "at": [None] * 7})
    data.update(
        {"tags": [[*each, *[""] * 13][:13] for each in data["tags"]], "at.hour": [""] * 7, "at.weekday": [""] * 7}
    )
    inputs = {name: np.array(each, "f" if name in ("price", "user.age") else object) for name, each in data.items()}
    np.testing.assert_allclose(onnx_predictions(rich, inputs), expected, atol=1e-5)


def test_a_large_onnx_table_goes_to_a_second_file_and_too_many_ids_are_refused(monkeypatch):
    ids = {name: np.array([f"{name}{i}" for i in range(300)], object) for name in ("user", "item")}
    model = train({**ids, "label": np.arange(300) % 2}, FM, sparse_columns=list(ids))
    monkeypatch.setattr(graph, "_MOST_BYTES_INSIDE", 5000)
    np.testing.assert_allclose(onnx_predictions(model, ids), model.predict(ids), atol=1e-5)
    onnx.checker.check_model("model.onnx", full_check=True)
    tensors = onnx.load("model.onnx", load_external_data=False).graph.initializer
    assert max(each.ByteSize() for each in tensors) < 1024 < Path("model.onnx.data").stat().st_size
    monkeypatch.setattr(graph, "_MOST_BYTES_OF_IDS", 5000)
    with pytest.raises(shoal.InputError, match=r"ids of column '\w+'.*min_count"):
        model.export_onnx("other.onnx")
    assert not list(Path().glob("other*"))


@pytest.mark.parametrize("batch_format", ["numpy", "pandas", "pyarrow"])
def test_users_code_gets_batches_of_polars_text_in_any_container(batch_format):
    words = [f"w{pick}" for pick in PICKS]
    frame = pl.DataFrame(
        {
            "text": words,
            "category": pl.Series(words, dtype=pl.Categorical),
            "enum": pl.Series(words, dtype=pl.Enum(sorted(set(words)))),
            "list": [[word] for word in words],
            "array": pl.Series([[word] for word in words], dtype=pl.Array(pl.Categorical, 1)),
            "struct": [{"word": word} for word in words],
        }
    )

    def read():
        batches = shoal.train.get_dataset_shard("train").iter_batches(4, batch_format)
        return [str(word) for batch in batches for word in batch["enum"]]

    shares = shoal.DataParallelTrainer(
        read, datasets={"train": frame}, scaling_config={"num_workers": 2}, verbose=False
    )
    assert sorted(word for share in shares.fit().values for word in share) == sorted(words)
    mapped = train(labelled(frame), preprocessor=BatchMapper(lambda batch: batch, batch_format))
    assert mapped.evaluate(labelled(frame))["auc"] == train(labelled(frame)).evaluate(labelled(frame))["auc"]


def test_a_model_of_the_first_revision_reads_these_types_as_it_did():
    """The release trained it on rows.parquet and an array of minutes, and made the predictions."""
    folder = ROOT / "tests" / "fixtures" / "column-types"
    model, expected = shoal.load(folder / "model"), json.loads((folder / "predictions.json").read_text())
    table = pq.read_table(folder / "rows.parquet")
    data = {
        **dict(zip(table.column_names, table.columns, strict=True)),
        "minutes": np.arange(len(table), dtype="m8[m]"),
    }
    others = {**data, "flag": table["flag"].cast(pa.int8()), "wait": table["wait"].cast(pa.duration("us"))}
    np.testing.assert_allclose(model.predict(data), expected["as trained"], atol=1e-6)
    np.testing.assert_allclose(model.predict(others), expected["in other types"], atol=1e-6)
    pq.write_table(table.append_column("minutes", [list(map(str, data["minutes"]))]), "rows.parquet")
    np.testing.assert_allclose(model.predict("rows.parquet"), expected["as trained"], atol=1e-6)
