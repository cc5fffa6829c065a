#pragma once

#include <limits>

#include "patches.h"

// Max-pooling over distinct fields.
namespace rainbowx::kernels {

// Calls visit(field, first channel, the field's largest values, the rows that hold them).
template <typename Visit>
RAINBOWX_INLINE inline void for_each_maximum(Index taps, const Shard::Fields& fields,
                                             const Rows& input, const Visit& visit) {
  for (Index field = 0; field < fields.count; ++field) {
    for (Index i = 0; i < input.stride; i += kLanes) {
      Vec best = Vec{} - std::numeric_limits<float>::infinity();
      Words rows = {};
      for (Index tap = 0; tap < taps; ++tap) {
        const std::uint32_t row = fields.sources[field * taps + tap];
        if (row == input.count) continue;
        const Vec values = load(&input.values[row * input.stride + i]);
        const auto wins = (values > best) | (values != values);
        best = wins ? values : best, rows = wins ? Words{} + row : rows;
      }
      visit(field, i, best, rows);
    }
  }
}

RAINBOWX_INLINE inline Rows pool(Index taps, const Shard::Fields& fields, const Rows& input) {
  Rows output{fields.count, input.size, input.stride, borrow<float>(fields.count * input.stride),
              nullptr};
  for_each_maximum(taps, fields, input,
                   [&](Index field, Index i, const Vec& best, const Words&)
                       RAINBOWX_INLINE { store(&output.values[field * output.stride + i], best); });
  return output;
}

RAINBOWX_INLINE inline void unpool(Index taps, const Shard::Fields& fields, const Rows& input,
                                   const float* grad_output, float* grad_input) {
  const Index stride = input.stride;
  for_each_maximum(taps, fields, input,
                   [&](Index field, Index i, const Vec&, const Words& rows) RAINBOWX_INLINE {
                     for (Index lane = 0; lane < kLanes; ++lane) {
                       grad_input[rows[lane] * stride + i + lane] +=
                           grad_output[field * stride + i + lane];
                     }
                   });
}

}  // namespace rainbowx::kernels
