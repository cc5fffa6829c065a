#include "rainbowx/zeroed_memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <new>

namespace rainbowx {
namespace {

constexpr std::size_t kMaxHeapBytes = 64 << 10, kHugePageBytes = 2 << 20;
constexpr std::align_val_t kCacheLine{64};

}  // namespace

ZeroedMemory::ZeroedMemory(std::size_t bytes) : memory_(nullptr, Release{0}), bytes_(bytes) {
  if (bytes <= kMaxHeapBytes) {
    memory_.reset(::operator new(bytes, kCacheLine));
    start_ = static_cast<std::byte*>(std::memset(memory_.get(), 0, bytes));
    return;
  }
  const bool huge = bytes >= kHugePageBytes;
  const std::size_t mapped_bytes = bytes + (huge ? kHugePageBytes : 0);
  void* mapping = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  memory_ = {mapping, Release{mapped_bytes}};
  start_ = static_cast<std::byte*>(mapping);
  if (!huge) return;
  start_ += -reinterpret_cast<std::uintptr_t>(mapping) % kHugePageBytes;
#ifdef MADV_HUGEPAGE
  madvise(start_, bytes, MADV_HUGEPAGE);  // Only a hint, so a refusal is no error.
#endif
}

void ZeroedMemory::Release::operator()(void* memory) const {
  if (mapped_bytes) {
    munmap(memory, mapped_bytes);
  } else {
    ::operator delete(memory, kCacheLine);
  }
}

}  // namespace rainbowx
