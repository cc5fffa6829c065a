"""The settings of a run: their schema, the presets, and how they stack."""
