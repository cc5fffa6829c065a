#pragma once

#include <span>
#include <vector>

#include "patches.h"

namespace rainbowx::kernels {

template <typename Float>
struct Filters {
  Index count;
  Float* weight;  // [count, kernel, kernel, channels below]
  Float* bias;    // [count]
};

// For each layer, [its distinct fields, its filters, padded].
using Activations = std::vector<Buffer<float>>;

// Convolutions with ReLU, one for each level. `output` is [batch, height, width, filters].
Activations convolve(int threads, const Patches& patches,
                     std::span<const Filters<const float>> layers, float* output);

// Each thread sums a share of the fields, so the rounding depends on their number.
void convolve_backward(int threads, const Patches& patches,
                       std::span<const Filters<const float>> layers, const Activations& activations,
                       const float* output_gradient, std::span<const Filters<float>> gradients);

}  // namespace rainbowx::kernels
