"""What a run keeps on disk.

The trainer's state goes to `checkpoint`, its weights to `models` and its rows to `metrics`, at the
paths that `folder` gives. Checkpoints and models pass through `files`, which writes them atomically
and with a checksum. When a file is read, `migrations` brings an older format up to date.
`snapshots` finds the model files that a path stands for, and `export` turns one into ONNX.
"""
