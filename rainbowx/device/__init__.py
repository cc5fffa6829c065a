"""Streams, pinned memory and graph capture, behind one interface that the CPU also has."""
