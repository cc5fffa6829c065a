#pragma once

#include "linear.h"

// Plain layers that are too small to repay a search for zeros.
namespace rainbowx::kernels {

bool is_small(const LinearInputs& layer);

// As `linear_forward`, for a layer that `is_small`.
void small_linear_forward(int threads, const LinearInputs& layer, const float* weight,
                          const float* bias, float* y);

}  // namespace rainbowx::kernels
