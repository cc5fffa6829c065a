#pragma once

#include <pybind11/numpy.h>

#include <memory>
#include <vector>

#include "rainbowx/buffer.h"

namespace rainbowx {

// An uninitialised array in a Buffer. The memory returns to the pool only once the array, and every
// view or tensor of it, is gone. An array of fewer than `min_bytes` is left to NumPy.
inline pybind11::array pooled_array(const pybind11::dtype& dtype,
                                    std::vector<pybind11::ssize_t> shape,
                                    std::size_t min_bytes = 0) {
  std::size_t bytes = dtype.itemsize();
  for (const pybind11::ssize_t length : shape) bytes *= length;
  if (bytes < min_bytes) return {dtype, std::move(shape)};
  auto buffer = std::make_unique<Buffer<std::byte>>(borrow_bytes(bytes));
  const pybind11::capsule owner(buffer.get(),
                                [](void* held) { delete static_cast<Buffer<std::byte>*>(held); });
  return {dtype, std::move(shape), buffer.release()->get(), owner};
}

}  // namespace rainbowx
