"""From a command's options to a net: its shapes, stand-ins for its data, and random values."""
