// Every buffer here has its exact size, so that the address sanitizer sees any step outside.

#include "frame_codec.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "check.h"

using namespace rainbowx;
using Bytes = std::vector<std::byte>;

namespace {

std::mt19937_64 generator;

Bytes changed(Bytes frame, std::size_t changes) {
  while (changes--) frame[generator() % frame.size()] ^= std::byte(1 + generator() % 255);
  return frame;
}

// The words that differ, and one before each stretch of 128 whose last word would otherwise lie
// more than 255 past the latest patch. Both vector paths must give exactly these.
std::uint32_t expected_words(const Bytes& keyframe, const Bytes& frame) {
  const std::size_t words = keyframe.size() / 8;
  std::size_t count = 0, latest = 0;
  for (std::size_t word = 0; word < words; ++word) {
    if (word % 128 == 0 && std::min(word + 128, words) - 1 - latest > 255) {
      ++count;
      latest = word - 1;
    }
    if (std::memcmp(&keyframe[8 * word], &frame[8 * word], 8) != 0) {
      ++count;
      latest = word;
    }
  }
  return count;
}

void check_round_trip(const Bytes& keyframe, const Bytes& frame) {
  FrameCodec codec(keyframe.size());
  const std::uint32_t words = codec.find_changes(frame.data(), keyframe.data());
  CHECK(words == expected_words(keyframe, frame));
  Bytes delta(std::max<std::size_t>(codec.delta_bytes(words), 1));
  codec.write_delta(frame.data(), words, delta.data());
  CHECK(codec.is_valid_delta(delta.data(), words));

  const EncodedFrame encoded{keyframe.data(), delta.data(), words};
  const std::size_t misalignment = generator() % 64;
  Bytes out(misalignment + frame.size());
  codec.decode(encoded, &out[misalignment], keyframe, delta);
  CHECK(std::equal(frame.begin(), frame.end(), out.begin() + misalignment));

  CHECK(codec.matches(encoded, frame.data()));
  CHECK(codec.matches(encoded, keyframe.data()) == (keyframe == frame));
  for (int i = 0; i < 4; ++i) CHECK(!codec.matches(encoded, changed(frame, 1).data()));
}

}  // namespace

int main() {
  for (std::size_t size = 1; size < 40'000; size += size < 400 ? 1 : size / 9) {
    const Bytes keyframe = changed(Bytes(size), size);
    for (std::size_t changes : std::vector<std::size_t>{0, 1, size / 2000, size / 50, size}) {
      check_round_trip(keyframe, changed(keyframe, changes));
    }
  }
  // One changed word at each distance from the start, and one at the very end.
  const Bytes keyframe(7056);
  for (std::size_t at = 0; at < keyframe.size(); at += 8) {
    Bytes frame = keyframe;
    frame[at] = frame.back() = std::byte{1};
    check_round_trip(keyframe, frame);
  }
}
