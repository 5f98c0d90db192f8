"""From pending nodes to results: the pipeline, its caches and the policy of when to run."""
