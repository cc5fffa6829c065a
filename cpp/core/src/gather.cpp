#include "gather.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <vector>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace rainbowx {
namespace {

// Below this, starting a thread costs more than it saves.
constexpr std::size_t kBytesPerThread = 3 << 20;
constexpr std::size_t kShareBytes = 1 << 19;
// A batch above this cannot stay in the cache, so it is written past it.
constexpr std::size_t kCacheBytes = 16 << 20;
// A frame is decoded on the stack before it is written that way, if its size is in this range.
constexpr std::size_t kMinStagedBytes = 1 << 10, kMaxStagedBytes = 32 << 10;
// The frames of a typical sample. They mostly share a key, so each fetches a part of the next.
constexpr std::size_t kLookAhead = 8;

#ifdef __x86_64__

constexpr bool kCanBypassCache = true;

void write_past_cache(std::byte* out, const std::byte* source, std::size_t bytes) {
  std::size_t at = -reinterpret_cast<std::uintptr_t>(out) % sizeof(__m128i);
  std::memcpy(out, source, at);
  for (; at + sizeof(__m128i) <= bytes; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(out + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(source + at)));
  }
  std::memcpy(out + at, source + at, bytes - at);
}

void finish_writing_past_cache() { _mm_sfence(); }

#else

constexpr bool kCanBypassCache = false;

void write_past_cache(std::byte*, const std::byte*, std::size_t) {}
void finish_writing_past_cache() {}

#endif

void decode_range(const FrameCodec& codec, std::span<const FrameOrder> orders, bool bypass_cache) {
  const std::size_t part_bytes = codec.frame_bytes() / kLookAhead;
  alignas(64) std::byte staged[kMaxStagedBytes];
  for (const FrameOrder& order : orders.first(std::min(kLookAhead, orders.size()))) {
    __builtin_prefetch(codec.own_bytes(order.frame).data());
  }
  for (std::size_t i = 0; i < orders.size(); ++i) {
    const EncodedFrame& later = orders[std::min(i + kLookAhead, orders.size() - 1)].frame;
    codec.decode(orders[i].frame, bypass_cache ? staged : orders[i].destination,
                 codec.own_bytes(later), {later.key + i % kLookAhead * part_bytes, part_bytes});
    if (bypass_cache) write_past_cache(orders[i].destination, staged, codec.frame_bytes());
  }
  if (bypass_cache) finish_writing_past_cache();
}

}  // namespace

void decode_all(const FrameCodec& codec, std::span<const FrameOrder> orders, std::int64_t threads) {
  const std::size_t frame_bytes = codec.frame_bytes(), bytes = orders.size() * frame_bytes;
  const bool bypass_cache = kCanBypassCache && bytes > kCacheBytes &&
                            frame_bytes >= kMinStagedBytes && frame_bytes <= kMaxStagedBytes;
  if (threads = std::min<std::int64_t>(threads, bytes / kBytesPerThread); threads <= 1) {
    return decode_range(codec, orders, bypass_cache);
  }
  // Shares are claimed one by one, so that a thread that starts late delays nobody.
  const std::size_t share = kShareBytes / frame_bytes + 1;
  std::atomic<std::size_t> claimed = 0;
  const auto work = [&] {
    for (std::size_t start; (start = claimed.fetch_add(share)) < orders.size();) {
      decode_range(codec, orders.subspan(start, std::min(share, orders.size() - start)),
                   bypass_cache);
    }
  };
  std::vector<std::thread> workers;
  try {
    while (std::ssize(workers) < threads - 1) workers.emplace_back(work);
  } catch (const std::exception&) {
    // The system has no more threads to give, and those that there are will do.
  }
  work();
  for (std::thread& worker : workers) worker.join();
}

}  // namespace rainbowx
