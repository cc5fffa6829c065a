#pragma once

#include <limits>

#include "patches.h"

// Max-pooling over distinct fields.
namespace rainbowx::kernels {

// Calls visit(field, first channel, the largest values under the field, their rows).
template <typename Visit>
RAINBOWX_INLINE inline void for_each_maximum(Index taps, const Shard::Fields& fields,
                                             const Rows& below, const Visit& visit) {
  for (Index field = 0; field < fields.count; ++field) {
    for (Index i = 0; i < below.stride; i += kLanes) {
      Vec best = Vec{} - std::numeric_limits<float>::infinity();
      Words rows = {};
      for (Index tap = 0; tap < taps; ++tap) {
        const std::uint32_t row = fields.sources[field * taps + tap];
        if (row == below.count) continue;
        const Vec values = load(&below.values[row * below.stride + i]);
        const auto wins = (values > best) | (values != values);
        best = wins ? values : best, rows = wins ? Words{} + row : rows;
      }
      visit(field, i, best, rows);
    }
  }
}

RAINBOWX_INLINE inline Rows pool(Index taps, const Shard::Fields& fields, const Rows& below) {
  Rows above{fields.count, below.size, below.stride, borrow<float>(fields.count * below.stride),
             nullptr};
  for_each_maximum(taps, fields, below,
                   [&](Index field, Index i, const Vec& best, const Words&)
                       RAINBOWX_INLINE { store(&above.values[field * above.stride + i], best); });
  return above;
}

RAINBOWX_INLINE inline void unpool(Index taps, const Shard::Fields& fields, const Rows& below,
                                   const float* gradient, float* deeper) {
  const Index stride = below.stride;
  for_each_maximum(taps, fields, below,
                   [&](Index field, Index i, const Vec&, const Words& rows) RAINBOWX_INLINE {
                     for (Index lane = 0; lane < kLanes; ++lane) {
                       deeper[rows[lane] * stride + i + lane] +=
                           gradient[field * stride + i + lane];
                     }
                   });
}

}  // namespace rainbowx::kernels
