#include "small_linear.h"

#include "rainbowx/buffer.h"
#include "sparse.h"
#include "tasks.h"

namespace rainbowx::kernels {
namespace {

constexpr Index kMostWeights = 1 << 14;
constexpr Index kBandRows = 48;
// A tile's sums take 12 of the 16 vector registers.
constexpr Index kTileRows = 6;
using TileRow = Strip<2>;

// Some rows of one member.
struct Band {
  Index rows, in, out;
  const float *x, *weight, *bias;
  float* y;
};

// With no more outputs than a vector has lanes, the vectors run along the inputs.
RAINBOWX_INLINE inline void multiply_narrow(const Band band) {
  const Index in = band.in, out = band.out, stride = round_up(in, kLanes);
  const auto columns = borrow<float>(out * stride);
  transpose(band.weight, out, in, out, [&](Index unit, Index k, const Vec& piece) RAINBOWX_INLINE {
    store(&columns[unit * stride + k], piece);
  });
  for (Index row = 0; row < band.rows; ++row) {
    for (Index unit = 0; unit < out; ++unit) {
      Vec sum = {};
      for (Index k = 0; k < in; k += kLanes) {
        sum += load_first(band.x + row * in + k, in - k) * load(&columns[unit * stride + k]);
      }
      band.y[row * out + unit] = sum_of_lanes(sum) + band.bias[unit];
    }
  }
}

RAINBOWX_INLINE inline void multiply_in_tiles(const Band band) {
  const Index in = band.in, out = band.out;
  for (Index column = 0; column < out; column += TileRow::kWidth) {
    for (Index top = 0; top < band.rows; top += kTileRows) {
      // A tile that would pass the last row repeats that row.
      const auto row = [&](Index i) RAINBOWX_INLINE { return std::min(top + i, band.rows - 1); };
      TileRow sums[kTileRows];
#pragma GCC unroll 6
      for (TileRow& sum : sums) sum.read(band.bias + column);
      for (Index k = 0; k < in; ++k) {
#pragma GCC unroll 6
        for (Index i = 0; i < kTileRows; ++i) {
          sums[i].add(band.weight + k * out + column, band.x[row(i) * in + k]);
        }
      }
#pragma GCC unroll 6
      for (Index i = 0; i < kTileRows; ++i) sums[i].write(band.y + row(i) * out + column);
    }
  }
}

}  // namespace

bool is_small(const LinearInputs& layer) {
  const bool tiles_fit = layer.out % TileRow::kWidth == 0 && layer.in * layer.out <= kMostWeights;
  return !layer.noise && (layer.out <= kLanes || tiles_fit);
}

void small_linear_forward(int threads, const LinearInputs& layer, const float* weight,
                          const float* bias, float* y) {
  const Index in = layer.in, out = layer.out, bands = ceil_div(layer.rows, kBandRows);
  const auto task = [&](Index index) RAINBOWX_INLINE {
    const Index member = index / bands, first = index % bands * kBandRows;
    const Index top = member * layer.rows + first, rows = std::min(kBandRows, layer.rows - first);
    const Band band{
        rows,         in, out, layer.x + top * in, weight + member * in * out, bias + member * out,
        y + top * out};
    out <= kLanes ? multiply_narrow(band) : multiply_in_tiles(band);
  };
  const Index multiplications = layer.members * layer.rows * in * out;
  for_each_task(threads_for(threads, multiplications), layer.members * bands, task);
}

}  // namespace rainbowx::kernels
