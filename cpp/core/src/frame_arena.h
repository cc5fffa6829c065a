#pragma once

#include <cstddef>
#include <vector>

#include "rainbowx/zeroed_memory.h"

namespace rainbowx {

// The memory that one replay's frame streams share. Pages are all of one size, so any free page
// serves any need, and memory never fragments.
class FrameArena {
 public:
  explicit FrameArena(std::size_t frame_bytes);

  std::byte* take_page();
  void return_page(std::byte* page) noexcept;

  std::size_t page_bytes() const { return page_bytes_; }
  // Every page ever taken: returned pages stay resident until they are used again.
  std::size_t nbytes() const { return pages_ * page_bytes_; }

 private:
  std::size_t page_bytes_;
  std::vector<ZeroedMemory> slabs_;
  std::size_t slab_used_bytes_ = 0, pages_ = 0;
  std::byte* free_page_ = nullptr;  // Each free page begins with the address of the next.
};

}  // namespace rainbowx
