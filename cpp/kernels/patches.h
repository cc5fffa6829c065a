#pragma once

#include <variant>
#include <vector>

#include "rainbowx/buffer.h"
#include "sparse.h"
#include "tasks.h"

namespace rainbowx::kernels {

struct Images {
  Index batch, channels, height, width;
  std::variant<const std::uint8_t*, const float*> pixels;
  const float* center;  // [channels, height, width], or null.
  float scale;
};

// A convolution, or a max-pool.
struct Stage {
  int kernel, stride, padding;
  bool pools;
  bool rectifies;  // Its input goes through ReLU first.
  bool skips;      // The input of the stage before is added to its output.
};

// The sizes that a stack of stages gives to images.
//
// The images are cut into square cells, of which the first stage's windows are made up.
struct Geometry {
  struct Level {
    Stage stage;
    Index span, stride, padding;  // The window in cells, or in positions of the previous level.
    Index height, width;
    Index taps() const { return span * span; }
  };

  // Throws std::invalid_argument if the stages do not fit.
  Geometry(const Images& images, const std::vector<Stage>& stages);

  Index batch, channels, cell_side, cell_size, cell_rows, cell_columns;
  std::vector<Level> levels;
};

// Rows of values, and which of them the next stage reads.
struct Rows {
  Index count = 0, size = 0, stride = 0;
  Buffer<float> values;  // [count, stride]
  Buffer<Mask> masks;    // [count + 1, spans]. The last, which is empty, stands for padding.

  Index spans() const { return ceil_div(size, kSpan); }

  template <typename Choose>
  RAINBOWX_INLINE void mark(const Choose& choose) {
    masks = borrow<Mask>((count + 1) * spans());
    Mask* mask = masks.get();
    for (Index row = 0; row < count; ++row) {
      for (Index first = 0; first < size; first += kSpan) {
        *mask++ = choose(&values[row * stride + first], stride - first) & first_bits(size - first);
      }
    }
    std::fill_n(mask, spans(), 0);
  }
};

// The distinct receptive fields of some of a batch's images, at each layer. A field is a tuple of
// the previous layer's fields, or of cells, so equal tuples have equal activations.
struct Shard {
  struct Fields {
    Index count;
    Buffer<std::int32_t> sources;  // [count, taps]. The number of input rows stands for padding.
  };

  Range images;
  Rows cells;  // Each is [channels, side, side], centred and scaled.
  std::vector<Fields> levels;
  Buffer<std::int32_t>
      ids;  // [images, height, width]: the field at each position of the last layer.
};

// A batch in shards, each of which one thread takes through all the layers.
struct Patches {
  Patches(int threads, const Images& images, const Geometry& geometry);

  Geometry geometry;
  std::vector<Shard> shards;
};

}  // namespace rainbowx::kernels
