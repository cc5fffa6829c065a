#pragma once

#include "simd.h"

namespace rainbowx::kernels {

// The inputs of a dense layer for each member. Every size is at least 1.
struct LinearInputs {
  Index members, rows, in, out;
  const float* x;  // [members, rows, in]
  // Null for a plain layer. The rows fall into `draws` equal runs, and each run has one draw.
  const float* noise = nullptr;  // [members, draws, in + out]
  Index draws = 1;

  const float* noise_of(Index member, Index row = 0) const {
    return noise ? noise + (member * draws + row * draws / rows) * (in + out) : nullptr;
  }
};

// A layer's weights [members, in, out] or biases [members, out], or their gradients.
template <typename Float>
struct Noisy {
  Float* mean;
  Float* sigma = nullptr;  // Null for a plain layer.
};

// Writes y [members, rows, out].
void linear_forward(int threads, const LinearInputs& layer, Noisy<const float> weight,
                    Noisy<const float> bias, float* y);

// The layer must have a single draw. With `only_nonzero`, the gradient may be left at zero where x
// is zero.
void input_gradient(int threads, const LinearInputs& layer, Noisy<const float> weight,
                    const float* grad_output, bool only_nonzero, float* grad_input);

}  // namespace rainbowx::kernels
