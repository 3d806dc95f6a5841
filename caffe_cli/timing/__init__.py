"""The `time` command: measuring a net, and building the report."""
