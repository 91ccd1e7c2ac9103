"""One module a library. Each has `trainer(workload, variant)`, which returns `train(steps)`."""
