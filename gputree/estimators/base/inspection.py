"""The methods that describe a fitted tree, using `gputree.inspection` and `gputree.export`."""

from __future__ import annotations

from typing import Any

from sklearn import get_config
from sklearn.base import BaseEstimator

from gputree.estimators.base.device_scope import DeviceScopeMixin
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.export.formats import export_tree
from gputree.formatting.named_tree import build_named_tree
from gputree.formatting.result_table import ResultTable
from gputree.inspection.explanations import explain_rows
from gputree.inspection.tables import tabulate_rules, tabulate_splits
from gputree.model.predict import compute_leaf_weights
from gputree_kernels.core.arrays import Array, to_host


@expand_docstrings
class InspectionMixin(DeviceScopeMixin, BaseEstimator):
    """The rules, splits, explanations and exports of a fitted tree."""

    def rules(
        self, X: Any = None, y: Any = None, *, label: object = None, output: int | None = None
    ) -> ResultTable:
        """Tabulate the rule and the statistics of each leaf.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} or None, default=None
            The samples to count in each leaf. `None` uses the training statistics.
        y : array-like or None, default=None
            The targets of `X`. If given, every statistic comes from `X` and `y`, unweighted.
        label : class label or None, default=None
            The class whose rate is given. `None` is `positive_class_`, or else the leaf's
            predicted class.
        $output

        Returns
        -------
        table : table
            A list with one dict per leaf: `leaf`, `rule`, `prediction`, `rows`, `share` of the
            weight, `rate` or `mean`, its 95% interval as `low` and `high`, and `lift`.
        """
        named_tree = build_named_tree(self)
        output = named_tree.resolve_output(output)
        if X is None and y is not None:
            raise ValueError("y was passed without X: pass X as well.")
        leaf_weights = targets = None
        if X is not None:
            table = self._read_table(X, keeps_sparse=True)
            leaf_weights = compute_leaf_weights(self.tree_, table, self.n_jobs)
        if y is not None:
            targets = to_host(self._read_targets(y, table)).reshape(table.n_rows, -1)[:, output]
        return tabulate_rules(named_tree, leaf_weights, targets, output, label)

    def splits(self, X: Any = None) -> ResultTable:
        """Tabulate the condition and the statistics of each split.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} or None, default=None
            The samples to count in each node, which also give the percentile of each threshold.
            `None` uses the training counts.

        Returns
        -------
        table : table
            A list with one dict per split: `node`, `depth`, `column`, `split`, `threshold`,
            `percentile`, `node_percentile`, `rows`, the impurity `decrease`, the branch of missing
            values as `blanks`, and `surrogates`.
        """
        named_tree = build_named_tree(self)
        if X is None:
            return tabulate_splits(named_tree, None, None)
        table = self._read_table(X, keeps_sparse=True)
        return tabulate_splits(
            named_tree, table, compute_leaf_weights(self.tree_, table, self.n_jobs)
        )

    def explain(self, X: Any) -> Array:
        """Describe the decision path of each sample.

        Parameters
        ----------
        $X

        Returns
        -------
        explanations : ndarray of shape (n_samples,)
            One string per sample, with the conditions that led to its prediction.
        """
        table = self._read_table(X, keeps_sparse=True)
        return explain_rows(
            build_named_tree(self), table, compute_leaf_weights(self.tree_, table, self.n_jobs)
        )

    def export(self, format: str, **options: Any) -> str:
        """Export the tree as text, data, source code or a plot.

        Parameters
        ----------
        format : {"text", "json", "python", "sql", "dot", "svg"}
            The output format.
        **options : dict
            Every format takes `feature_names` and `class_names`, which replace the fitted ones.

            - `"text"` takes `max_depth`, `spacing`, `decimals`, `show_weights` and `show_rates`.
            - `"sql"` takes `dialect` ("sqlite", "duckdb", "postgres", "mysql", "spark",
              "bigquery", "snowflake" or "sqlserver"), `result` ("prediction", "probability" or
              "leaf"), `label` and `output`.
            - `"svg"` takes `max_depth`, `label`, `output`, `impurity`, `node_ids`, `proportion`
              and `precision`.
            - `"dot"` takes `max_depth`, `label` and `output`.

            `max_depth` truncates the tree, `label` is the class whose rate or probability is
            given, and `output` is the index of one of several outputs.

        Returns
        -------
        text : str
            The exported tree.
        """
        return export_tree(self, format, **options)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """Display a fitted tree as its SVG plot in notebooks."""
        if not hasattr(self, "tree_") or get_config()["display"] != "diagram":
            return super()._repr_mimebundle_(**kwargs)
        svg = self.export("svg")
        # Notebooks prefer HTML, and would otherwise take scikit-learn's.
        html = f'<div class="tex2jax_ignore mathjax_ignore" style="overflow: auto">{svg}</div>'
        return {"text/plain": repr(self), "image/svg+xml": svg, "text/html": html}
