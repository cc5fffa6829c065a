#pragma once

#include "simd.h"

namespace rainbowx::kernels {

struct Quantiles {
  Index rows, count, goal_count;
  const float* values;     // [rows, count]
  const float* goals;      // [rows, goal_count]
  const float* fractions;  // [rows, count]
};

// Each is a mean over the goals. The first two are summed over the values.
struct QuantileLoss {
  float* losses;  // [rows]
  float* errors;  // [rows]: absolute differences.
  float* slopes;  // [rows, count]: the derivative of the loss by each value.
};

// The quantile Huber loss over κ, without a table of every value against every goal.
void quantile_huber(int threads, const Quantiles& quantiles, float kappa,
                    const QuantileLoss& result);

}  // namespace rainbowx::kernels
