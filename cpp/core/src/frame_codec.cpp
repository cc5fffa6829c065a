#include "frame_codec.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "rainbowx/vector_path.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace rainbowx {

// The loops over a whole frame, which are built once for each instruction set.
struct FrameCodec::Loops {
  // Appends each position from `start` up to `stop` at which the words differ, and may write
  // kSpareWords further. Returns the list's new end.
  std::uint32_t* (*list_changes)(const std::byte*, const std::byte*, std::uint32_t start,
                                 std::uint32_t stop, std::uint32_t* positions);
  std::size_t (*count_changes)(const std::byte*, const std::byte*, std::size_t words);
  void (*copy)(std::byte* out, Bytes source, Bytes soon, Bytes also_soon);
};

namespace {

using Bytes = FrameCodec::Bytes;

constexpr std::size_t kWordBytes = 8, kCacheLine = 64;
constexpr std::uint32_t kMaxGap = 255;
constexpr std::uint32_t kStretchWords = 128;
constexpr std::size_t kSpareWords = 8;

[[gnu::always_inline]] inline std::uint64_t word_at(const std::byte* bytes, std::size_t position) {
  std::uint64_t word;
  std::memcpy(&word, bytes + position * kWordBytes, kWordBytes);
  return word;
}

std::uint32_t* list_changes(const std::byte* a, const std::byte* b, std::uint32_t start,
                            std::uint32_t stop, std::uint32_t* positions) {
  for (std::uint32_t position = start; position < stop; ++position) {
    *positions = position;
    positions += word_at(a, position) != word_at(b, position);
  }
  return positions;
}

[[gnu::always_inline]] inline std::size_t count_changes(const std::byte* a, const std::byte* b,
                                                        std::size_t words) {
  std::size_t equal = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < words; ++i) equal += word_at(a, i) == word_at(b, i);
  return words - equal;
}

[[gnu::always_inline]] inline void copy(std::byte* out, Bytes source, Bytes soon, Bytes also_soon) {
  typedef char Vector __attribute__((vector_size(32), aligned(1), may_alias));
  constexpr std::size_t kVectors = 4, kStride = kVectors * sizeof(Vector);
  if (source.size() < 2 * kStride) {
    std::memcpy(out, source.data(), source.size());
    return;
  }
  const auto move = [&](std::size_t at) __attribute__((always_inline)) {
    for (std::size_t i = 0; i < kVectors; ++i) {
      reinterpret_cast<Vector*>(out + at)[i] = reinterpret_cast<const Vector*>(&source[at])[i];
    }
  };
  // The first and the last move overlap the others, so that those can be aligned.
  move(0);
  std::size_t at = kStride - reinterpret_cast<std::uintptr_t>(out) % kCacheLine;
  for (std::size_t ahead = 0; at + kStride < source.size(); at += kStride, ahead += kCacheLine) {
    if (ahead < soon.size()) __builtin_prefetch(&soon[ahead], 0, 2);
    if (ahead < also_soon.size()) __builtin_prefetch(&also_soon[ahead], 0, 2);
    move(at);
  }
  move(source.size() - kStride);
}

constexpr FrameCodec::Loops kPortable{list_changes, count_changes, copy};

#ifdef __x86_64__

// For each mask of eight bits, the positions of the bits that are set.
constexpr auto kSetBits = [] {
  std::array<std::array<std::uint8_t, 8>, 256> table{};
  for (unsigned mask = 0; mask < 256; ++mask) {
    for (unsigned rest = mask, count = 0; rest; rest &= rest - 1) {
      table[mask][count++] = std::countr_zero(rest);
    }
  }
  return table;
}();

[[gnu::target("avx2")]] inline unsigned equal_words(const std::byte* a, const std::byte* b,
                                                    std::size_t position) {
  const auto* x = reinterpret_cast<const __m256i_u*>(a + position * kWordBytes);
  const auto* y = reinterpret_cast<const __m256i_u*>(b + position * kWordBytes);
  return _mm256_movemask_pd(
      _mm256_castsi256_pd(_mm256_cmpeq_epi64(_mm256_loadu_si256(x), _mm256_loadu_si256(y))));
}

[[gnu::target("avx2")]] std::uint32_t* list_changes_avx2(const std::byte* a, const std::byte* b,
                                                         std::uint32_t start, std::uint32_t stop,
                                                         std::uint32_t* positions) {
  for (__m256i first = _mm256_set1_epi32(start); start + 8 <= stop; start += 8) {
    const unsigned mask = (equal_words(a, b, start) | equal_words(a, b, start + 4) << 4) ^ 0xFF;
    const __m256i offsets = _mm256_cvtepu8_epi32(_mm_loadu_si64(&kSetBits[mask]));
    _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(positions), _mm256_add_epi32(first, offsets));
    positions += __builtin_popcount(mask);
    first = _mm256_add_epi32(first, _mm256_set1_epi32(8));
  }
  return list_changes(a, b, start, stop, positions);
}

[[gnu::target("avx2")]] std::size_t count_changes_avx2(const std::byte* a, const std::byte* b,
                                                       std::size_t words) {
  return count_changes(a, b, words);
}

[[gnu::target("avx2")]] void copy_avx2(std::byte* out, Bytes source, Bytes soon, Bytes also_soon) {
  copy(out, source, soon, also_soon);
}

constexpr FrameCodec::Loops kAvx2{list_changes_avx2, count_changes_avx2, copy_avx2};

#endif

const FrameCodec::Loops* chosen_loops() {
#ifdef __x86_64__
  if (use_avx2()) return &kAvx2;
#endif
  return &kPortable;
}

// Calls `visit(position, word)` for each of a delta's words, and returns where its tail is.
template <typename Visit>
const std::byte* for_each_patch(const std::byte* delta, std::size_t words, Visit visit) {
  const std::byte* gaps = delta + words * kWordBytes;
  std::size_t position = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < words; ++i) {
    position += std::to_integer<std::size_t>(gaps[i]);
    visit(position, word_at(delta, i));
  }
  return gaps + words;
}

}  // namespace

FrameCodec::FrameCodec(std::size_t frame_bytes)
    : frame_bytes_(frame_bytes),
      loops_(chosen_loops()),
      positions_((frame_bytes / kWordBytes + kSpareWords) * sizeof(std::uint32_t)) {}

std::size_t FrameCodec::delta_bytes(std::size_t words) const {
  return words * (kWordBytes + 1) + frame_bytes_ % kWordBytes;
}

Bytes FrameCodec::stored_bytes(const EncodedFrame& frame) const {
  return frame.delta ? Bytes(frame.delta, delta_bytes(frame.words))
                     : Bytes(frame.keyframe, frame_bytes_);
}

std::uint32_t FrameCodec::find_changes(const std::byte* frame, const std::byte* keyframe) {
  const std::uint32_t words = frame_bytes_ / kWordBytes;
  std::uint32_t* const positions = positions_.data<std::uint32_t>();
  std::uint32_t* end = positions;
  for (std::uint32_t start = 0; start < words; start += kStretchWords) {
    const std::uint32_t stop = std::min(start + kStretchWords, words);
    // A gap must fit in one byte, so a long one is split by storing an unchanged word.
    if (stop - 1 - (end == positions ? 0 : end[-1]) > kMaxGap) *end++ = start - 1;
    end = loops_->list_changes(frame, keyframe, start, stop, end);
  }
  return end - positions;
}

void FrameCodec::write_delta(const std::byte* frame, std::uint32_t words, std::byte* delta) const {
  const std::uint32_t* positions = positions_.data<std::uint32_t>();
  std::byte* gaps = delta + words * kWordBytes;
  std::uint32_t previous = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < words; ++i) {
    const std::uint32_t position = positions[i];
    std::memcpy(delta + i * kWordBytes, frame + position * kWordBytes, kWordBytes);
    gaps[i] = static_cast<std::byte>(position - previous);
    previous = position;
  }
  const std::size_t tail = frame_bytes_ % kWordBytes;
  std::memcpy(gaps + words, frame + frame_bytes_ - tail, tail);
}

bool FrameCodec::is_valid_delta(const std::byte* delta, std::uint32_t words) const {
  std::size_t least = 0;
  bool rising = true;
  for_each_patch(delta, words, [&](std::size_t position, std::uint64_t) {
    rising &= position >= least;
    least = position + 1;
  });
  return rising && least <= frame_bytes_ / kWordBytes;
}

void FrameCodec::decode(const EncodedFrame& frame, std::byte* out, Bytes soon,
                        Bytes also_soon) const {
  loops_->copy(out, {frame.keyframe, frame_bytes_}, soon, also_soon);
  if (!frame.delta) return;
  const std::byte* tail_source =
      for_each_patch(frame.delta, frame.words, [out](std::size_t position, std::uint64_t word) {
        std::memcpy(out + position * kWordBytes, &word, kWordBytes);
      });
  if (const std::size_t tail = frame_bytes_ % kWordBytes) {
    std::memcpy(out + frame_bytes_ - tail, tail_source, tail);
  }
}

// The frame matches if it contains every patch and differs from the keyframe nowhere else.
bool FrameCodec::matches(const EncodedFrame& encoded, const std::byte* frame) const {
  const std::byte* keyframe = encoded.keyframe;
  if (!encoded.delta) return std::memcmp(keyframe, frame, frame_bytes_) == 0;
  for (std::size_t at = 0; at < delta_bytes(encoded.words); at += kCacheLine) {
    __builtin_prefetch(encoded.delta + at);
  }
  std::size_t unexplained = loops_->count_changes(frame, keyframe, frame_bytes_ / kWordBytes);
  std::uint64_t wrong_bits = 0;
  const std::byte* tail_source =
      for_each_patch(encoded.delta, encoded.words, [&](std::size_t position, std::uint64_t word) {
        wrong_bits |= word ^ word_at(frame, position);
        unexplained -= word != word_at(keyframe, position);
      });
  const std::size_t tail = frame_bytes_ % kWordBytes;
  return !wrong_bits && !unexplained &&
         std::memcmp(frame + frame_bytes_ - tail, tail_source, tail) == 0;
}

}  // namespace rainbowx
