#pragma once

#include <cstdint>
#include <vector>

#include "buffer.h"
#include "simd.h"

namespace rainbowx::kernels {

// Rows of activations are padded to a multiple of this.
inline constexpr Index kChannelStep = 2 * kLanes;

struct Images {
  Index batch, channels, height, width;
  const std::uint8_t* pixels;
  const float* center;  // [channels, height, width], or null.
  float scale;
};

struct Window {
  Index kernel, stride;
};

// The distinct receptive fields of a batch, at each layer of a stack of unpadded convolutions.
//
// The images are cut into square cells, of which the first layer's windows are made up. A field
// is a tuple of the cells or fields below it, so equal tuples have equal activations.
struct Patches {
  struct Level {
    Index kernel;  // In pixels, or in places of the layer below.
    Index taps, count;
    Buffer<std::int32_t> sources;  // [count, taps]
  };

  // Throws std::invalid_argument if a window does not fit.
  Patches(int threads, const Images& images, const std::vector<Window>& windows);

  Index batch, channels, cell_side, cell_size, cell_count;
  Buffer<float> cells;  // [cell_count, channels × side × side, padded], centred and scaled.
  std::vector<Level> levels;
  Index height, width;       // Of the last layer's output.
  Buffer<std::int32_t> ids;  // [batch, height, width]: the field at each place in it.
};

}  // namespace rainbowx::kernels
