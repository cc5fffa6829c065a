#pragma once

#include <span>

#include "simd.h"

namespace rainbowx::kernels {

struct AdamTensor {
  Index size;
  const float* gradient;
  float *parameter, *first, *second;
};

struct AdamSettings {
  double rate, beta1, beta2, eps;
  double count;  // Of steps, this one included.
  double clip;   // The largest L2 norm of the gradients, or infinity.
  bool clip_each_tensor;
};

// Returns the global norm of the gradients before clipping.
double adam_step(int threads, std::span<const AdamTensor> tensors, const AdamSettings& settings);

}  // namespace rainbowx::kernels
