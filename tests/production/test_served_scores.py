"""The server's scores are those of `predict`, for each kind of model and on each route."""

import io

import numpy as np
import pandas as pd
import pytest
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families

import shoal
from choices import ITEMS, USERS, make_log, make_retriever
from joined_data import JOINS, make_tables
from labelled_rows import LABELS, make_visits
from servers import records, serving
from support import ROOT, command

VISITS = ("--multi", "seen", "--share", "item,seen")
SEVERAL = ("--label", "click,buy,watch,kind", "--task", "binary,binary,regression,multiclass")
KINDS = {
    **{
        name: ("--model", name)
        for name in ("auto", "lr", "fm", "fnn", "pnn", "wide-and-deep", "deepfm", "dcnv2", "dlrm")
    },
    **{name: ("--model", name) for name in ("finalmlp", "din")},
    **{name: ("--model", name, *SEVERAL) for name in ("shared-bottom", "mmoe", "ple")},
    "esmm": ("--model", "esmm", "--label", "click,buy"),
    "regression": ("--model", "deepfm", "--label", "watch", "--task", "regression"),
    "classes": ("--model", "deepfm", "--label", "kind", "--task", "multiclass"),
    "steps": ("--model", "deepfm", "--buckets", "price=8", "--cross", "user,item", "--batch-norm"),
    "fp16": ("--model", "deepfm", "--table-precision", "fp16", "--column-dim", "user=3"),
}


def predicted(rows):
    rows.to_csv("asked.csv", index=False)
    return pd.read_csv(io.StringIO(command("predict", "run", "asked.csv").stdout))


def assert_alike(answers, expected):
    found = pd.DataFrame(answers if isinstance(answers[0], dict) else {"prediction": answers})
    pd.testing.assert_frame_equal(found, expected, rtol=2e-5, atol=1e-6)


def assert_serves_as_predict(rows, *choices_of_shared):
    with serving("run") as server:
        assert_alike(server.predict(records(rows)), predicted(rows))
        assert_alike(server.predict(records(rows[:1])), predicted(rows[:1]))
        for names in choices_of_shared:
            (shared,) = records(rows[names][:1])
            answers = server.predict(records(rows.drop(columns=names)), shared=shared)
            assert_alike(answers, predicted(rows.assign(**shared)))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_ranking_model_with_and_without_shared_values(kind):
    flags = KINDS[kind] if "--label" in KINDS[kind] else (*KINDS[kind], "--label", "click")
    labels = flags[flags.index("--label") + 1].split(",")
    make_visits().drop(columns=[name for name in LABELS if name not in labels]).to_csv("visits.csv", index=False)
    command("train", "visits.csv", *VISITS, *flags, "--epochs", 3, "--out", "run")
    rows = make_visits(300, 1).drop(columns=LABELS)
    rows.loc[3, "price"], rows.loc[4, "item"], rows.loc[5, "user"] = np.nan, None, "never seen"
    assert predicted(rows).select_dtypes("number").std().min() > 1e-5
    assert_serves_as_predict(rows, ["user", "seen"], ["price"], ["item"], list(rows))


def test_joined_tables_and_histories_are_looked_up():
    log, _, _ = make_tables()
    flags = ("--history", "item:user", "--time", "day", "--label", "click", "--model", "din")
    command("train", "log.csv", *JOINS, *flags, "--epochs", 1, "--out", "run")
    assert_serves_as_predict(log.drop(columns="click")[:150], ["user", "day"], ["item"])


def test_a_captured_module():
    fixture = ROOT / "tests" / "fixtures" / "captured-model"
    shoal.load(fixture / "model").save("run")
    rows = pd.read_csv(fixture / "rows.csv")
    assert_serves_as_predict(rows, list(rows)[::2])


def test_a_retrieval_model_scores_and_recommends():
    joins = {"join": [(USERS, "user"), (ITEMS, "item")]}
    model = make_retriever(options=joins, out="run").run().model
    assert_serves_as_predict(make_log(60, 1), ["user"])
    users, unwanted = ["u1", "u2", "u125", "nobody"], ["i25", "i7", "no item"]
    with pytest.warns(shoal.ShoalWarning):
        expected = pd.DataFrame(model.recommend(users, 7))
    with serving("run") as server:
        answer = server.send("/recommend", {"users": users, "top": 7})
        fewer = server.send("/recommend", {"users": [{"user": "u1"}], "top": 5, "exclude": unwanted})
        assert "top must be" in server.send("/recommend", {"users": users, "top": 0}, 400)["error"]
    lists = answer["recommendations"]
    assert [each["user"] for each in lists] == users
    assert [item for each in lists for item in each["items"]] == list(expected["item"])
    np.testing.assert_allclose([each["scores"] for each in lists], expected["score"].to_numpy().reshape(4, 7), 1e-5)
    assert answer["warnings"]
    assert "i25" in lists[0]["items"]
    assert fewer["recommendations"][0]["items"] == [item for item in lists[0]["items"] if item not in unwanted][:5]


@pytest.mark.parametrize("as_bytes", [True, False])
def test_tritons_client(run, clicks, as_bytes):
    rows = pd.read_csv(clicks, dtype={f"C{i}": str for i in range(1, 27)})[:40].drop(columns="label")
    rows["C1"] = rows["C1"][0]
    with serving(run, "--name", "clicks") as server, triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("clicks")) == (True,) * 3
        assert not client.is_model_ready("other")
        assert client.get_server_metadata()["name"] == "shoal"
        inputs = []
        for each in client.get_model_metadata("clicks")["inputs"]:
            column = rows[each["name"]][: 1 if each["name"] == "C1" else None]
            values = column.to_numpy(np.float32) if each["datatype"] == "FP32" else column.fillna("").to_numpy(object)
            inputs.append(triton.InferInput(each["name"], values.shape, each["datatype"]))
            # JSON has no NaN.
            inputs[-1].set_data_from_numpy(values, as_bytes or column.isna().any())
        result = client.infer("clicks", inputs, outputs=[triton.InferRequestedOutput("prediction", as_bytes)])
        with pytest.raises(triton.InferenceServerException, match="lacks the column I1"):
            client.infer("clicks", inputs[1:])
    np.testing.assert_allclose(result.as_numpy("prediction"), shoal.load(run).predict(rows), 2e-5)


def test_the_columns_and_the_metrics(run, clicks):
    rows = records(pd.read_csv(clicks)[:3])
    with serving(run) as server:
        described = server.send("/columns")
        assert server.send("/predict", {"rows": rows})["version"] == described["version"]
        assert "/predict" in server.send("/recommend", {"users": [1]}, 400)["error"]
        families = list(text_string_to_metric_families(server.send("/metrics")))
    assert [each["name"] for each in described["columns"]] == list(rows[0])[1:]
    assert described["columns"][0] == {"name": "I1", "role": "dense", "required": True}
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert samples["shoal_rows_total",] == 3
    assert samples["shoal_requests_total", "predict", "200"] == samples["shoal_requests_total", "recommend", "400"] == 1
    assert samples["shoal_request_seconds_bucket", "predict", "+Inf"] == 1
