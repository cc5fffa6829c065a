#pragma once

#include "simd.h"

namespace rainbowx::kernels {

// A dense layer for each member, and a batch of `rows` for each. Every size is at least 1.
struct Linear {
  Index members, rows, in, out;
  const float* weight;  // [members, out, in]
  const float* bias;    // [members, out]
  // Null for a plain layer. The rows fall into `draws` equal runs, each under its own noise.
  const float* weight_sigma = nullptr;
  const float* bias_sigma = nullptr;
  const float* noise = nullptr;  // [members, draws, in + out]
  Index draws = 1;
};

// Each has the shape of what it belongs to. `input` may be null, as are the sigmas' if plain.
struct LinearGradients {
  float *input, *weight, *bias, *weight_sigma, *bias_sigma;
};

// x [members, rows, in] -> y [members, rows, out].
void linear_forward(int threads, const Linear& layer, const float* x, float* y);

// For a single draw.
void linear_backward(int threads, const Linear& layer, const float* x, const float* y_gradient,
                     const LinearGradients& gradients);

}  // namespace rainbowx::kernels
