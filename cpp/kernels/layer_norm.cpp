#include "layer_norm.h"

#include <cmath>
#include <utility>

#include "tasks.h"

namespace rainbowx::kernels {
namespace {

constexpr float kEpsilon = 1e-5f;  // The default of torch.nn.LayerNorm.

// The mean of term(at) over `size` positions. at(array) reads the array at the current position,
// as a vector or as one float, so that one term serves both the main loop and the tail.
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

// Returns the mean, and the inverse of the standard deviation.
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

void layer_norm_backward(const LayerNorm& layer, const float* y, const float* grad_output,
                         float* grad_input, float* grad_gain, float* grad_bias) {
  const Index size = layer.size;
  for_each_task(1, layer.members, [&](Index member) RAINBOWX_INLINE {
    const float* gain = layer.gain + member * size;
    float* gain_sums = grad_gain + member * size;
    float* bias_sums = grad_bias + member * size;
    std::fill_n(gain_sums, size, 0.0f);
    std::fill_n(bias_sums, size, 0.0f);
    for (Index row = member * layer.rows; row < (member + 1) * layer.rows; ++row) {
      const float* x = layer.x + row * size;
      const float *output = y + row * size, *grad_row = grad_output + row * size;
      // This row of grad_input holds the gradient as it goes back through ReLU, the gain and the
      // norm.
      float* grad = grad_input + row * size;
      const std::pair<float, float> row_moments = moments(x, size);
      const float mean = row_moments.first, scale = row_moments.second;
      for (Index i = 0; i < size; ++i) {
        const float incoming = grad_row[i];
        grad[i] = output[i] <= 0 ? 0 : incoming;
      }
      for (Index i = 0; i < size; ++i) bias_sums[i] += grad[i];
      for (Index i = 0; i < size; ++i) gain_sums[i] += grad[i] * (x[i] - mean) * scale;
      for (Index i = 0; i < size; ++i) grad[i] *= gain[i];
      const float mean_grad = mean_of(size, [&](auto at) RAINBOWX_INLINE { return at(grad); });
      const float covariance =
          mean_of(size, [&](auto at) RAINBOWX_INLINE { return at(grad) * (at(x) - mean); });
      const float slope = scale * scale * covariance;
      for (Index i = 0; i < size; ++i)
        grad[i] = (grad[i] - mean_grad - (x[i] - mean) * slope) * scale;
    }
  });
}

}  // namespace rainbowx::kernels
