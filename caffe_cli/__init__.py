"""The command line: commands, the measuring and checking behind them, and their reports."""
