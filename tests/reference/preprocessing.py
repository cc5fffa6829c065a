"""Preprocessing in whole numbers, straight from its definition."""

import numpy as np


def overlaps(inputs, outputs):
    """[outputs, inputs]: the cells that they share on a line of inputs × outputs cells."""
    cells = np.arange(inputs * outputs)
    shared = np.zeros((outputs, inputs), np.int64)
    np.add.at(shared, (cells // inputs, cells // outputs), 1)
    return shared


def area_resize(image, size):
    height, width = image.shape[-2:]
    sums = overlaps(height, size[0]) @ image.astype(np.int64) @ overlaps(width, size[1]).T
    area = height * width
    return ((2 * sums + area) // (2 * area)).astype(np.uint8)


def pooled(first, second, palette, size):
    return area_resize(np.maximum(palette[first], palette[second]), size)
