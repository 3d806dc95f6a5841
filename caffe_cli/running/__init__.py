"""The `run` command: reading images or arrays, running a net on them, and writing blobs, classes and boxes."""
