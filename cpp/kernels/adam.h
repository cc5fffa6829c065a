#pragma once

#include <span>

#include "weight_gradient.h"

namespace rainbowx::kernels {

struct AdamState {
  float *parameter, *exp_avg, *exp_avg_sq;
  double step;  // The number of steps that this tensor has taken, this one included.
};

struct AdamTensor {
  Index size;
  const float* gradient;
  AdamState state;
};

// A dense layer's weights, whose gradient is computed as it is used and never stored.
struct AdamLayer {
  WeightGradient gradient;
  AdamState mean, sigma;
};

struct AdamSettings {
  double learning_rate, beta1, beta2, eps;
  double clip;  // The largest L2 norm of the gradients, or infinity.
  bool clip_each_tensor;
};

// Clips the gradients and takes one step of Adam (Kingma and Ba, 2015), as torch.optim.Adam does.
// Returns the global norm of the gradients before clipping.
double adam_step(int threads, std::span<const AdamTensor> tensors,
                 std::span<const AdamLayer> layers, const AdamSettings& settings);

}  // namespace rainbowx::kernels
