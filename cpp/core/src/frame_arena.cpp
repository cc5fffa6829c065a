#include "frame_arena.h"

#include <algorithm>
#include <cstring>

namespace rainbowx {
namespace {

constexpr std::size_t kPageBytes = 256 << 10;
constexpr std::size_t kMaxSlabBytes = 64 << 20;

// A page holds a whole number of frames, so that incompressible frames waste nothing. Small frames
// get small pages, because each environment keeps one page partly filled.
std::size_t page_bytes_for(std::size_t frame_bytes) {
  return frame_bytes * std::clamp<std::size_t>(kPageBytes / frame_bytes, 4, 64);
}

}  // namespace

FrameArena::FrameArena(std::size_t frame_bytes) : page_bytes_(page_bytes_for(frame_bytes)) {}

std::byte* FrameArena::take_page() {
  if (std::byte* page = free_page_) {
    std::memcpy(&free_page_, page, sizeof(free_page_));
    return page;
  }
  if (slabs_.empty() || slab_used_bytes_ == slabs_.back().size()) {
    const std::size_t pages = std::min(pages_, kMaxSlabBytes / page_bytes_);
    slabs_.emplace_back(std::max<std::size_t>(pages, 1) * page_bytes_);
    slab_used_bytes_ = 0;
  }
  std::byte* page = slabs_.back().data() + slab_used_bytes_;
  slab_used_bytes_ += page_bytes_;
  ++pages_;
  return page;
}

void FrameArena::return_page(std::byte* page) noexcept {
  std::memcpy(page, &free_page_, sizeof(free_page_));
  free_page_ = page;
}

}  // namespace rainbowx
