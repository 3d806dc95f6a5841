"""What `train` and `test` add to the solvers: overrides, signals, processes and the progress bar."""
