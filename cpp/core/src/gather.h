#pragma once

#include <cstdint>
#include <span>

#include "frame_codec.h"

namespace rainbowx {

struct FrameRequest {
  EncodedFrame frame;
  std::byte* destination;
};

// Decodes every frame to its destination, on up to `threads` threads if there is enough work.
void decode_all(const FrameCodec& codec, std::span<const FrameRequest> requests,
                std::int64_t threads);

}  // namespace rainbowx
