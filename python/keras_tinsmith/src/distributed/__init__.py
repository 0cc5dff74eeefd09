"""Data-parallel `fit` under `mpirun`. Each rank takes a share of every batch, and all apply the same gradients."""
