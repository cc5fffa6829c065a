#include "frame_codec.h"

#include <cstring>

namespace rainbowx {
namespace {

constexpr std::uint32_t kMaxGap = 255;

std::uint64_t word_at(const std::byte* bytes, std::size_t position) {
  std::uint64_t word;
  std::memcpy(&word, bytes + position * kWordBytes, kWordBytes);
  return word;
}

}  // namespace

std::uint32_t find_changes(const std::byte* frame, const std::byte* key, std::size_t frame_bytes,
                           std::uint32_t* positions) {
  const std::uint32_t words = frame_bytes / kWordBytes;
  std::uint32_t count = 0;
  for (std::uint32_t position = 0; position < words;) {
    const std::uint32_t reach = (count ? positions[count - 1] : 0) + kMaxGap;
    if (position == reach) positions[count++] = position++;
    for (const std::uint32_t stop = reach < words ? reach : words; position < stop; ++position) {
      positions[count] = position;
      count += word_at(frame, position) != word_at(key, position);
    }
  }
  return count;
}

void write_delta(const std::byte* frame, std::size_t frame_bytes,
                 std::span<const std::uint32_t> positions, std::byte* delta) {
  std::byte* gaps = delta + positions.size() * kWordBytes;
  std::uint32_t previous = 0;
  for (std::uint32_t position : positions) {
    std::memcpy(delta, frame + position * kWordBytes, kWordBytes);
    delta += kWordBytes;
    *gaps++ = static_cast<std::byte>(position - previous);
    previous = position;
  }
  const std::size_t tail = frame_bytes % kWordBytes;
  std::memcpy(gaps, frame + frame_bytes - tail, tail);
}

bool is_valid_delta(const std::byte* delta, std::uint32_t words, std::size_t frame_bytes) {
  std::size_t last = 0;
  for (std::byte gap : std::span(delta + words * kWordBytes, words)) {
    last += std::to_integer<std::size_t>(gap);
  }
  return words == 0 || last < frame_bytes / kWordBytes;
}

void decode(const EncodedFrame& frame, std::size_t frame_bytes, std::byte* out) {
  const auto [key, delta, words] = frame;
  std::memcpy(out, key, frame_bytes);
  if (!delta) return;
  const std::byte* gaps = delta + words * kWordBytes;
  std::size_t position = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < words; ++i) {
    position += std::to_integer<std::size_t>(gaps[i]);
    std::memcpy(out + position * kWordBytes, delta + i * kWordBytes, kWordBytes);
  }
  if (const std::size_t tail = frame_bytes % kWordBytes) {
    std::memcpy(out + frame_bytes - tail, gaps + words, tail);
  }
}

}  // namespace rainbowx
