#include "rainbowx/buffer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>

#include "rainbowx/fork_safe_mutex.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace rainbowx {
namespace {

constexpr std::size_t kLineBytes = 64;
constexpr std::size_t kHugePageBytes = 1 << 21;
constexpr std::size_t kMaxSpareBytes = 1 << 29;
constexpr std::size_t kMaxBytes = std::size_t{1} << 46;

struct Spare {
  Spare* next;
};

struct alignas(kLineBytes) Pool {
  ForkSafeMutex mutex;
  std::array<Spare*, 64> spares;  // A list of free blocks for each power of two.
};

// A block goes back to the thread that took it, in whose cache it may still be.
std::array<Pool, 32> pools;
std::atomic<unsigned> threads_seen;
thread_local const int pool_of_this_thread = threads_seen++ % pools.size();
std::atomic<std::size_t> spare_bytes;

// The address sanitizer can see a step outside a block only if the block has its exact size.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kPooled = false;
#else
constexpr bool kPooled = true;
#endif

}  // namespace

Buffer<std::byte> borrow_bytes(std::size_t bytes) {
  if (bytes > kMaxBytes) throw std::bad_alloc();
  if (!kPooled) return {new (std::align_val_t{kLineBytes}) std::byte[bytes], GiveBack{}};
  bytes = std::bit_ceil(std::max(bytes, kLineBytes));
  const GiveBack home{pool_of_this_thread, std::countr_zero(bytes)};
  {
    auto& [mutex, spares] = pools[home.pool];
    const std::lock_guard lock(mutex);
    if (Spare* spare = spares[home.size_class]) {
      spares[home.size_class] = spare->next;
      spare_bytes -= bytes;
      return {reinterpret_cast<std::byte*>(spare), home};
    }
  }
  const bool huge = bytes >= kHugePageBytes;
  void* block = std::aligned_alloc(huge ? kHugePageBytes : kLineBytes, bytes);
  if (!block) throw std::bad_alloc();
#ifdef __linux__
  if (huge) madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(block), home};
}

void GiveBack::operator()(void* block) const noexcept {
  if (!kPooled) return operator delete[](block, std::align_val_t{kLineBytes});
  const std::size_t bytes = std::size_t{1} << size_class;
  if (spare_bytes + bytes > kMaxSpareBytes) return std::free(block);
  auto& [mutex, spares] = pools[pool];
  const std::lock_guard lock(mutex);
  spares[size_class] = new (block) Spare{spares[size_class]};
  spare_bytes += bytes;
}

}  // namespace rainbowx
