"""No flag that names a column is passed over."""

import pytest

from support import command, write

ROWS = "label,paid,city,shop,price\n" + "1,0,a,x,0.5\n0,1,b,y,1.5\n" * 10
QUICK = ("--model", "fm", "--max-steps", 1, "--threads", 1)


@pytest.mark.parametrize(
    "flag",
    [
        *(f"--{name}=citty" for name in ("label", "weight", "dense", "sparse", "multi", "time", "ignore", "group")),
        *("--multi=citty=4", "--time=citty=%d/%m/%Y", "--share=shop,citty", "--split=group:citty"),
        *("--split=time:citty", "--vocabulary=citty", "--hash=citty=8", "--cross=shop,citty"),
        *("--vectors=citty=vectors.csv", "--vectors=city=vectors.csv --freeze=citty"),
        *(f"--{name}=prise" for name in ("impute", "log", "standardize", "min-max", "buckets")),
    ],
)
def test_training_refuses_a_column_that_does_not_exist(flag):
    write("vectors.csv", "id,v0,v1\na,1,2\n")
    said = command("train", write("rows.csv", ROWS), *QUICK, "--dim", 2, *flag.split(), status=2).stderr
    assert f"Did you mean {'price' if 'prise' in flag else 'city'}?" in said


def test_the_commands_for_a_model_refuse_it_too():
    command("train", write("rows.csv", ROWS), *QUICK, "--out", "run")
    for verb, flag in (("predict", "--keep"), ("evaluate", "--by"), ("evaluate", "--group"), ("export", "--vectors")):
        assert "Did you mean city?" in command(verb, "run", "rows.csv", flag, "citty", status=2).stderr


def test_a_flag_with_two_values_draws_a_warning_and_keeps_the_last():
    write("rows.csv", ROWS)
    said = command("train", "rows.csv", *QUICK, "--label", "label", "--label=paid").stderr
    assert 'warning: --label is given 2 times, but takes one value. "paid" counts, and "label" does not.' in said
    assert "label    paid" in said
    assert "--head is given 2 times" in command("inspect", "rows.csv", "--head", 1, "--head", 2).stderr
    assert "are both given" in command("inspect", write("bare.csv", "1,a\n0,b\n"), "--header", "--no-header").stderr


def test_flags_that_add_up_or_agree_draw_none():
    flags = "--sparse city --sparse shop --hash city=4 --hash shop=8 --label paid --label paid"
    assert "is given" not in command("train", write("rows.csv", ROWS), *QUICK, *flags.split()).stderr
