#include "layer_norm.h"

#include <cmath>
#include <utility>

#include "tasks.h"

namespace rainbowx::kernels {
namespace {

constexpr float kEpsilon = 1e-5f;  // PyTorch's.

// The mean of term(at), where at(values) reads one or several of them at each place in turn.
template <typename Term>
RAINBOWX_INLINE inline float mean_of(Index size, const Term& term) {
  Vec even = {}, odd = {};
  Index i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    even += term([i](const float* values) RAINBOWX_INLINE { return load(values + i); });
    odd += term([i](const float* values) RAINBOWX_INLINE { return load(values + i + kLanes); });
  }
  float total = sum_of_lanes(even + odd);
  for (; i < size; ++i)
    total += term([i](const float* values) RAINBOWX_INLINE { return values[i]; });
  return total / size;
}

// The mean, and the inverse of the standard deviation.
RAINBOWX_INLINE inline std::pair<float, float> moments(const float* x, Index size) {
  const float mean = mean_of(size, [&](auto at) RAINBOWX_INLINE { return at(x); });
  const float variance =
      mean_of(size, [&](auto at) RAINBOWX_INLINE { return (at(x) - mean) * (at(x) - mean); });
  return {mean, 1 / std::sqrt(variance + kEpsilon)};
}

}  // namespace

void layer_norm_forward(const LayerNorm& layer, const float* bias, float* y) {
  const Index size = layer.size;
  for_each_task(1, layer.members, [&](Index member) RAINBOWX_INLINE {
    const float *gain = layer.gain + member * size, *shift = bias + member * size;
    for (Index row = member * layer.rows; row < (member + 1) * layer.rows; ++row) {
      const float* x = layer.x + row * size;
      const auto [mean, scale] = moments(x, size);
      for (Index i = 0; i < size; ++i) {
        const float value = (x[i] - mean) * scale * gain[i] + shift[i];
        y[row * size + i] = value < 0 ? 0 : value;
      }
    }
  });
}

void layer_norm_backward(const LayerNorm& layer, const float* y, const float* y_gradient,
                         float* x_gradient, float* gain_gradient, float* bias_gradient) {
  const Index size = layer.size;
  for_each_task(1, layer.members, [&](Index member) RAINBOWX_INLINE {
    const float* gain = layer.gain + member * size;
    float *of_gain = gain_gradient + member * size, *of_bias = bias_gradient + member * size;
    std::fill_n(of_gain, size, 0.0f);
    std::fill_n(of_bias, size, 0.0f);
    for (Index row = member * layer.rows; row < (member + 1) * layer.rows; ++row) {
      const float *x = layer.x + row * size, *output = y + row * size,
                  *above = y_gradient + row * size;
      float* to = x_gradient + row * size;
      const std::pair<float, float> own = moments(x, size);
      const float mean = own.first, scale = own.second;
      for (Index i = 0; i < size; ++i) {
        const float passed = above[i];
        to[i] = output[i] <= 0 ? 0 : passed;
      }
      for (Index i = 0; i < size; ++i) of_bias[i] += to[i];
      for (Index i = 0; i < size; ++i) of_gain[i] += to[i] * (x[i] - mean) * scale;
      for (Index i = 0; i < size; ++i) to[i] *= gain[i];
      const float level = mean_of(size, [&](auto at) RAINBOWX_INLINE { return at(to); });
      const float slope = scale * scale * mean_of(size, [&](auto at) RAINBOWX_INLINE {
                            return at(to) * (at(x) - mean);
                          });
      for (Index i = 0; i < size; ++i) to[i] = (to[i] - level - (x[i] - mean) * slope) * scale;
    }
  });
}

}  // namespace rainbowx::kernels
