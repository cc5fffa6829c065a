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
constexpr std::size_t kChunkBytes = 1 << 19;
// A larger batch cannot stay in the cache, so it is written with stores that bypass the cache.
constexpr std::size_t kCacheBytes = 16 << 20;
// Those stores need a frame to be decoded on the stack first, which pays only for these sizes.
constexpr std::size_t kMinStagedBytes = 1 << 10, kMaxStagedBytes = 32 << 10;
// A typical sample has this many frames, which mostly share one keyframe. While each is decoded, it
// prefetches one part of the next sample's keyframe.
constexpr std::size_t kLookAhead = 8;

#ifdef __x86_64__

constexpr bool kCanBypassCache = true;

void write_bypassing_cache(std::byte* out, const std::byte* source, std::size_t bytes) {
  std::size_t at = -reinterpret_cast<std::uintptr_t>(out) % sizeof(__m128i);
  std::memcpy(out, source, at);
  // Unless it is unrolled, this loop is a fifth slower whenever its code straddles a cache line.
#pragma GCC unroll 4
  for (; at + sizeof(__m128i) <= bytes; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(out + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(source + at)));
  }
  std::memcpy(out + at, source + at, bytes - at);
}

void finish_bypassing_cache() { _mm_sfence(); }

#else

constexpr bool kCanBypassCache = false;

void write_bypassing_cache(std::byte*, const std::byte*, std::size_t) {}
void finish_bypassing_cache() {}

#endif

void decode_range(const FrameCodec& codec, std::span<const FrameRequest> requests,
                  bool bypass_cache) {
  const std::size_t part_bytes = codec.frame_bytes() / kLookAhead;
  alignas(64) std::byte staged[kMaxStagedBytes];
  for (const FrameRequest& request : requests.first(std::min(kLookAhead, requests.size()))) {
    __builtin_prefetch(codec.stored_bytes(request.frame).data());
  }
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const EncodedFrame& later = requests[std::min(i + kLookAhead, requests.size() - 1)].frame;
    codec.decode(requests[i].frame, bypass_cache ? staged : requests[i].destination,
                 codec.stored_bytes(later),
                 {later.keyframe + i % kLookAhead * part_bytes, part_bytes});
    if (bypass_cache) write_bypassing_cache(requests[i].destination, staged, codec.frame_bytes());
  }
  if (bypass_cache) finish_bypassing_cache();
}

}  // namespace

void decode_all(const FrameCodec& codec, std::span<const FrameRequest> requests,
                std::int64_t threads) {
  const std::size_t frame_bytes = codec.frame_bytes(), bytes = requests.size() * frame_bytes;
  const bool bypass_cache = kCanBypassCache && bytes > kCacheBytes &&
                            frame_bytes >= kMinStagedBytes && frame_bytes <= kMaxStagedBytes;
  if (threads = std::min<std::int64_t>(threads, bytes / kBytesPerThread); threads <= 1) {
    return decode_range(codec, requests, bypass_cache);
  }
  // Threads claim one chunk at a time, so that a thread that starts late does not delay the others.
  const std::size_t chunk = kChunkBytes / frame_bytes + 1;
  std::atomic<std::size_t> claimed = 0;
  const auto work = [&] {
    for (std::size_t start; (start = claimed.fetch_add(chunk)) < requests.size();) {
      decode_range(codec, requests.subspan(start, std::min(chunk, requests.size() - start)),
                   bypass_cache);
    }
  };
  std::vector<std::thread> workers;
  try {
    while (std::ssize(workers) < threads - 1) workers.emplace_back(work);
  } catch (const std::exception&) {
    // The system refused another thread, so those already started do all the work.
  }
  work();
  for (std::thread& worker : workers) worker.join();
}

}  // namespace rainbowx
