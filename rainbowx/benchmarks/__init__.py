"""The microbenchmarks behind ``rainbowx bench``. Each module has ``run() -> list[Measurement]``."""
