"""Two saved timings, row by row: reading them, matching their rows, and telling change from noise."""
