"""Fill the compile cache with portable kernels. The wheel's build hook runs this module."""

import sys

from numba.core.codegen import get_host_cpu_features

from gputree.precompile.workers import run_samples
from gputree_kernels.cpu_targets import list_supported_targets

if __name__ == "__main__":
    if not (targets := list_supported_targets(get_host_cpu_features())):
        sys.exit("This CPU supports no portable target, so it cannot run the sample fits.")
    list(run_samples("cpu", targets[::-1]))
