"""The steps of tree growth other than split finding: node decisions and sample partitioning."""
