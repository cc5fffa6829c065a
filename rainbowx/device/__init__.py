"""How work runs on a device.

`staging` moves batches to the device and results back. `executor` decides how the work between them
runs: eagerly, or replayed from a `tape`, a CUDA graph (`backends`) or compiled code (`compiling`).
`watch` has the one rule for what may be recorded, and for when a recording is stale.
"""
