#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "rainbowx/zeroed_memory.h"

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

// Const calls may run together. The vector and the portable code give equal bytes.
class FrameCodec {
 public:
  using Bytes = std::span<const std::byte>;

  explicit FrameCodec(std::size_t frame_bytes);

  std::size_t frame_bytes() const { return frame_bytes_; }
  std::size_t delta_bytes(std::size_t words) const;
  // The delta, or all of a key.
  Bytes own_bytes(const EncodedFrame& frame) const;

  // Returns how many words the delta needs. `write_delta` then writes that of the same frame.
  std::uint32_t find_changes(const std::byte* frame, const std::byte* key);
  void write_delta(const std::byte* frame, std::uint32_t words, std::byte* delta) const;
  // Whether every patch of a delta from outside has a place of its own within the frame.
  bool is_valid_delta(const std::byte* delta, std::uint32_t words) const;

  // Fetches `soon` and `also_soon` into the cache on the way, while the stores hold it up.
  void decode(const EncodedFrame& frame, std::byte* out, Bytes soon = {},
              Bytes also_soon = {}) const;
  // Whether `encoded` would decode to `frame`.
  bool matches(const EncodedFrame& encoded, const std::byte* frame) const;

  struct Loops;

 private:
  std::size_t frame_bytes_;
  const Loops* loops_;
  ZeroedMemory positions_;
};

}  // namespace rainbowx
