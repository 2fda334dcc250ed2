"""A log with tables of users and items, and what pandas makes of them."""

import numpy as np
import pandas as pd

JOINS = ("--join", "users.csv:user", "--join", "items.csv:item")


def make_tables(rows=1500, seed=0):
    """Writes and returns the log, the users and the items. Times tie often, and the tables lack some keys."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"user": rng.integers(0, 40, rows), "item": [f"i{n}" for n in rng.integers(0, 30, rows)]})
    log["day"], log["click"] = rng.integers(1, 20, rows), rng.integers(0, 2, rows)
    users = pd.DataFrame({"age": rng.integers(18, 80, 38) + 0.5, "user": rng.permutation(38)})
    items = pd.DataFrame({"item": [f"i{n}" for n in range(29)], "price": rng.random(29).round(2)})
    items["kind"] = rng.choice(["tea", "cup", "pot", None], 29)
    items["tags"] = ["|".join(rng.choice(list("abcdef"), rng.integers(1, 4))) for _ in range(29)]
    items["shape"] = [str(each) for each in rng.random((29, 3)).round(2).tolist()]
    for name, frame in {"log": log, "users": users, "items": items}.items():
        frame.to_csv(f"{name}.csv", index=False)
    return log, users, items


def merged(log, users, items):
    return log.merge(users, on="user", how="left").merge(items, on="item", how="left")


def histories(rows, log, length, item="item"):
    """Returns, for each of the `rows`, the last items of its user that are earlier in the `log`."""
    by_user = dict(list(log.dropna(subset=item).sort_values("day", kind="stable").groupby("user")))
    own = (by_user.get(user, log[:0]) for user in rows.user)
    days = rows.get("day", [np.inf] * len(rows))
    return ["|".join(each[item].values[each.day.values < day][-length:]) for each, day in zip(own, days, strict=True)]
