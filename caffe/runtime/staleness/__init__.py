"""Keeps a net's blobs and its plans consistent. No other module decides what is out of date.

A plan works on buffers of its own, while users read and write the net's blobs. That leads to four situations:

1. The user reads a blob whose values are still inside a plan, or were fused away. `lazy.py` fills the blob on demand.
2. The user edits a blob between forward and backward. `edits.py` finds the layers that must see the new data.
3. The user, a solver or another net changes weights that a plan has packed. `weights.py` has them packed again.
4. A blob is reshaped or gets new memory. `plans.py` drops the plans that no longer fit.

`tracker.py` is told of every access to a blob and of every pass, and passes each event on to those four.
"""
