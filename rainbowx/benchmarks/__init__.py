"""The microbenchmarks behind ``rainbowx bench``.

Each module's ``run()`` sets up one part of rainbowx, times it with `timing`, and returns a list of
`Measurement` for the command to print.
"""
