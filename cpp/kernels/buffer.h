#pragma once

#include <cstddef>
#include <memory>

namespace rainbowx::kernels {

struct GiveBack {
  int size_class = 0;
  void operator()(void* block) const noexcept;
};

// Uninitialised memory, aligned to a cache line. Blocks are reused, since touching fresh pages
// takes longer than filling them.
template <typename T>
using Buffer = std::unique_ptr<T[], GiveBack>;

Buffer<std::byte> borrow_bytes(std::size_t bytes);

template <typename T>
Buffer<T> borrow(std::size_t count) {
  auto block = borrow_bytes(count * sizeof(T));
  return {reinterpret_cast<T*>(block.release()), block.get_deleter()};
}

}  // namespace rainbowx::kernels
