"""The commands `train` and `test`: solver overrides, signals, processes, the log and the progress bar."""
