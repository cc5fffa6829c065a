#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rainbowx {

// A frame, held as its differences from an earlier one, the key, which is held whole. Decoding is
// a copy of the key and a few patches, so it runs at nearly the speed of a copy.
//
// A frame is cut into 8-byte words. The delta holds the `words` that differ from the key's, then
// for each a byte with its distance in words from the one before (the first counts from the
// frame's start), and then the frame's tail: the bytes that do not fill a word.
struct EncodedFrame {
  const std::byte* key;
  const std::byte* delta;  // Null if the frame is the key.
  std::uint32_t words;
};

inline constexpr std::size_t kWordBytes = 8;

constexpr std::size_t delta_bytes(std::size_t words, std::size_t frame_bytes) {
  return words * (kWordBytes + 1) + frame_bytes % kWordBytes;
}

// Lists the words that a delta must hold, and returns their number. `positions` needs room for
// every word of the frame.
std::uint32_t find_changes(const std::byte* frame, const std::byte* key, std::size_t frame_bytes,
                           std::uint32_t* positions);

void write_delta(const std::byte* frame, std::size_t frame_bytes,
                 std::span<const std::uint32_t> positions, std::byte* delta);

// Whether every patch of a delta from outside lands within the frame.
bool is_valid_delta(const std::byte* delta, std::uint32_t words, std::size_t frame_bytes);

void decode(const EncodedFrame& frame, std::size_t frame_bytes, std::byte* out);

}  // namespace rainbowx
