"""The `compare` command: reading two saved timings, matching their rows, and telling change from noise."""
