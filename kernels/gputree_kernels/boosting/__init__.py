"""Gradient boosting's passes over the training rows.

raw prediction  A row's prediction before the link function. There is one per tree of an iteration:
                one per class, or a single one.
gradient index  tree * n_rows + row, counting only rows of positive weight. It is the low half of a
                sample.
gradient pair   The hessian and the negative gradient in fixed point, which splitters sum as the
                weight and the target sum.
"""
