#pragma once

#include "simd.h"

namespace rainbowx::kernels {

// ReLU of a layer norm, with a gain and a bias for each member.
struct LayerNorm {
  Index members, rows, size;
  const float* x;     // [members, rows, size]
  const float* gain;  // [members, size]
};

void layer_norm_forward(const LayerNorm& layer, const float* bias, float* y);

void layer_norm_backward(const LayerNorm& layer, const float* y, const float* y_gradient,
                         float* x_gradient, float* gain_gradient, float* bias_gradient);

}  // namespace rainbowx::kernels
