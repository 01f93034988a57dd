"""The compute kernels of gputree, and the backends that launch them on the CPU and on CUDA.

Glossary
--------
kernel
    A `@device_function` called as `kernel(item, group, *arguments)` once per work item. One source
    compiles for both devices. It never allocates.
thread group
    The threads that cooperate on a work item: one on the CPU, often a warp on a GPU. A thread's
    *rank* is its index in the group. `worker_id` identifies the group among those that run at once.
partial results
    Private copies of an output, selected by `worker_id`, so that workers do not contend for one.
    The host reduces them.
level
    The nodes that the grower processes together. `node_id` is an index into them.
sample
    A training row within one node. A node's samples have the indices `begin` to `end`, and a split
    reorders them so that each child's are contiguous again.
sort key, payload, packed key
    An order-preserving integer encoding of a feature value; a sample's index with one label bit;
    both in one int64. See `core.layout`.
sorted column
    One feature's packed keys for all samples, ordered by value within each node.
position
    An index into a sorted column. A split at a position sends the keys before it to the left.
tile
    A contiguous range of one node's samples or of its sorted column: the usual work item.
sums
    An int64 vector in fixed point: the weight, followed by `width` *target sums* (class weights
    or weighted targets). A node's own sums are its *totals*.
candidate index
    An index into a node's random permutation of the features.
gain, tie-break key
    The criterion's score of a split; and its candidate index, position and direction in one
    integer. `split.scan.is_better_split` ranks splits by the two.
buffer, element
    One node's histogram in the histogram pool; one counter of a flat array of sums.

Sub-packages
------------
Each imports only from those above it.

core
    Memory layout, fixed point, sort keys, random numbers and device primitives.
targets
    How labels, regression targets and gradients are accumulated into sums.
criteria
    Impurity, gain and upper bounds on the gain, computed from sums.
split
    Split finding: presorted, histogram, branch and bound, categorical and absolute error.
grow
    Per-level node decisions, and the partitioning of samples among children.
boosting
    Losses, gradients and hessians, and updates of the raw predictions.
predict
    Tree traversal, and operations on fitted trees.
pruning
    Cost-complexity and error-based pruning, and the recalibration of node values.
shap
    SHAP values.
backends
    The `Device` protocol, with its CPU and CUDA implementations.

`jit` has the decorators that compile functions for either device, and `cache` stores the result.
`pipeline` links and optimizes a CPU kernel, for this CPU or for the portable `cpu_targets`.
"""
