"""The table that `find_competing_splits` returns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gputree.formatting.named_tree import NamedTree
from gputree.formatting.result_table import ResultTable
from gputree.inspection.tables import tabulate_splits
from gputree.training.tree.steering.competitors import Competitor


def tabulate_competitors(
    named_tree: NamedTree, competitors: list[Competitor], has_gain_ratio: bool
) -> ResultTable:
    rows = []
    for name, column, competitor in zip(
        named_tree.names, named_tree.columns, competitors, strict=True
    ):
        stump, split = competitor.stump, {"split": "", "threshold": np.nan, "blanks": ""}
        if stump is not None:
            named_stump = replace(named_tree, tree=stump, columns=(column,), names=[name])
            (split,) = tabulate_splits(named_stump, None, None)
        is_learned = competitor.missing_count and named_tree.tree.missing == "learn"
        row = {
            "column": name,
            "split": split["split"],
            "threshold": split["threshold"],
            "gain": competitor.gain,
            "missing": competitor.missing_count,
            "blanks": split["blanks"] if is_learned else "",
        }
        rows.append(row | ({"gain_ratio": competitor.gain_ratio} if has_gain_ratio else {}))
    order = np.argsort([-competitor.gain for competitor in competitors], kind="stable")
    return ResultTable({key: [rows[index][key] for index in order] for key in rows[0]})
