"""Long runs: checkpoints, clusters, and stopping at the first finding."""
