#pragma once

#include "simd.h"

namespace rainbowx::kernels {

// A layer norm (Ba et al., 2016) followed by ReLU, with a gain and a bias for each member.
struct LayerNorm {
  Index members, rows, size;
  const float* x;     // [members, rows, size]
  const float* gain;  // [members, size]
};

void layer_norm_forward(const LayerNorm& layer, const float* bias, float* y);

void layer_norm_backward(const LayerNorm& layer, const float* y, const float* grad_output,
                         float* grad_input, float* grad_gain, float* grad_bias);

}  // namespace rainbowx::kernels
