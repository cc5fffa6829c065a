#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "rainbowx/zeroed_memory.h"

namespace rainbowx {

// A frame, stored as its differences from an earlier frame that is stored whole: the keyframe.
// Decoding copies the keyframe and applies a few patches, so it is nearly as fast as a copy.
//
// A frame is cut into 8-byte words, and its delta has three parts:
//   1. The `words` words that differ from the keyframe's.
//   2. A byte for each, with its distance in words from the one before, or from the frame's start.
//   3. The frame's tail: the last bytes, which do not fill a word.
struct EncodedFrame {
  const std::byte* keyframe;
  const std::byte* delta;  // Null if the frame is the keyframe.
  std::uint32_t words;
};

// Const calls may run together. The vector and the portable code give equal bytes.
class FrameCodec {
 public:
  using Bytes = std::span<const std::byte>;

  explicit FrameCodec(std::size_t frame_bytes);

  std::size_t frame_bytes() const { return frame_bytes_; }
  std::size_t delta_bytes(std::size_t words) const;
  // The frame's delta, or the whole frame if it is a keyframe.
  Bytes stored_bytes(const EncodedFrame& frame) const;

  // Returns how many words the delta needs. Call `write_delta` next, with the same frame.
  std::uint32_t find_changes(const std::byte* frame, const std::byte* keyframe);
  void write_delta(const std::byte* frame, std::uint32_t words, std::byte* delta) const;
  // Checks a delta read from a file: its patches must lie within the frame, in rising order.
  bool is_valid_delta(const std::byte* delta, std::uint32_t words) const;

  // Also prefetches `soon` and `also_soon`, which costs little while the copy waits for its stores.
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
