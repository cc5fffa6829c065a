#include "rainbowx/zeroed_memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

namespace rainbowx {

ZeroedMemory::ZeroedMemory(std::size_t bytes) : mapping_(nullptr, Unmap{0}), bytes_(bytes) {
  const bool huge = bytes >= kHugePageBytes;
  const std::size_t mapped = bytes + (huge ? kHugePageBytes : 1);
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mapping_ = {mapping, Unmap{mapped}};
  start_ = static_cast<std::byte*>(mapping);
  if (!huge) return;
  start_ += -reinterpret_cast<std::uintptr_t>(mapping) % kHugePageBytes;
#ifdef MADV_HUGEPAGE
  madvise(start_, bytes, MADV_HUGEPAGE);  // Only a hint, so a refusal is no error.
#endif
}

void ZeroedMemory::Unmap::operator()(void* mapping) const { munmap(mapping, bytes); }

}  // namespace rainbowx
