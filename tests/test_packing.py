import numpy as np
import pytest

from rainbowx.system.packing import field_offsets, packed_bytes, unpack

LAYOUT = {
    "flags": ((3,), np.bool_),
    "exact": ((8, 8), np.float32),
    "empty": ((0, 5), np.int32),
    "odd": ((257,), np.uint8),
    "scalar": ((), np.int64),
}


def test_each_field_starts_at_the_next_multiple_of_256_bytes():
    assert list(field_offsets(LAYOUT).values()) == [0, 256, 512, 512, 1024]
    assert packed_bytes(LAYOUT) == 1280


def test_fields_are_separate_views_of_the_buffer():
    buffer = bytearray(packed_bytes(LAYOUT))
    for value, field in enumerate(unpack(LAYOUT, buffer).values(), 1):
        field[...] = value
    for value, (name, field) in enumerate(unpack(LAYOUT, buffer).items(), 1):
        assert (field.shape, field.dtype) == LAYOUT[name]
        assert (field == value).all()


def test_a_short_buffer_is_refused():
    with pytest.raises(ValueError, match="buffer"):
        unpack(LAYOUT, bytearray(1024))
