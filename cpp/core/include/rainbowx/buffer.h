#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

namespace rainbowx {

struct GiveBack {
  int pool = 0, size_class = 0;
  void operator()(void* block) const noexcept;
};

// Uninitialised memory, aligned to a cache line. Up to 512 MiB of freed blocks are kept and reused,
// since touching fresh pages takes longer than filling them.
template <typename T>
using Buffer = std::unique_ptr<T[], GiveBack>;

Buffer<std::byte> borrow_bytes(std::size_t bytes);

template <typename T>
Buffer<T> borrow(std::size_t count) {
  auto block = borrow_bytes(count * sizeof(T));
  return {reinterpret_cast<T*>(block.release()), block.get_deleter()};
}

inline Buffer<float> borrow_zeros(std::size_t count) {
  auto values = borrow<float>(count);
  std::fill_n(values.get(), count, 0.0f);
  return values;
}

}  // namespace rainbowx
