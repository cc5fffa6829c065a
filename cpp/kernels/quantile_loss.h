#pragma once

#include "simd.h"

namespace rainbowx::kernels {

struct Quantiles {
  Index rows, count, target_count;
  const float* values;     // [rows, count]
  const float* targets;    // [rows, target_count]
  const float* fractions;  // [rows, count]
};

// Each is a mean over the targets. `losses` and `errors` are also summed over the values.
struct QuantileLoss {
  float* losses;  // [rows]
  float* errors;  // [rows]: absolute differences.
  float* slopes;  // [rows, count]: the loss's derivative with respect to each value.
};

// The quantile Huber loss (Dabney et al., 2018), divided by κ. It never stores the table of
// every value against every target.
void quantile_huber(int threads, const Quantiles& quantiles, float kappa,
                    const QuantileLoss& result);

}  // namespace rainbowx::kernels
