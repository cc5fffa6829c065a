#pragma once

#include <bit>

#include "simd.h"

// Products of a row of inputs and a panel of weights. They skip the inputs that are zero, which
// after ReLU are half or more. A strip is as many outputs as the registers can hold. A panel is the
// weights [up to kSpan inputs, strip], and stays in the first-level cache.
namespace rainbowx::kernels {

using Mask = std::uint64_t;  // A bit for each input that takes part.
inline constexpr Index kSpan = 64;
inline constexpr Index kWidthStep = 2 * kLanes;

RAINBOWX_INLINE inline Mask first_bits(Index count) {
  return count >= kSpan ? ~Mask{0} : (Mask{1} << count) - 1;
}

RAINBOWX_INLINE inline Index pop_first(Mask& mask) {
  const Index first = __builtin_ctzll(mask);
  mask &= mask - 1;
  return first;
}

// Marks which of the first min(count, kSpan) values are not zero. With kRectified, negative values
// count as zero. NaN never does.
template <bool kRectified = false>
RAINBOWX_INLINE inline Mask nonzeros(const float* values, Index count) {
  const auto of_half = [&](Index first, Index size) RAINBOWX_INLINE {
    Words found = {}, bits = {1, 2, 4, 8, 16, 32, 64, 128};
    for (Index i = 0; i < size; i += kLanes, bits <<= kLanes) {
      const Vec some = load_first(values + first + i, size - i);
      found |= ~Words(kRectified ? some <= 0 : some == 0) & bits;
    }
    return Mask{or_of_lanes(found)};
  };
  if (count >= kSpan) return of_half(0, 32) | of_half(32, 32) << 32;
  if (count >= 32) return of_half(0, 32) | (count > 32 ? of_half(32, count - 32) << 32 : 0);
  return of_half(0, count);
}

template <Index kVectors>
struct Strip {
  static constexpr Index kWidth = kVectors * kLanes;
  Vec parts[kVectors] = {};

  template <typename Visit>
  RAINBOWX_INLINE static void each(const Visit& visit) {
#pragma GCC unroll 8
    for (Index v = 0; v < kVectors; ++v) visit(v);
  }

  RAINBOWX_INLINE void read(const float* from) {
    each([&](Index v) RAINBOWX_INLINE { parts[v] = load(from + v * kLanes); });
  }

  RAINBOWX_INLINE void write(float* to) const {
    each([&](Index v) RAINBOWX_INLINE { store(to + v * kLanes, parts[v]); });
  }

  RAINBOWX_INLINE void add(const float* from, float factor = 1) {
    each([&](Index v) RAINBOWX_INLINE { parts[v] += load(from + v * kLanes) * factor; });
  }

  RAINBOWX_INLINE void add_to(float* to) const {
    each([&](Index v)
             RAINBOWX_INLINE { store(to + v * kLanes, load(to + v * kLanes) + parts[v]); });
  }

  // Adds inputs[k] × panel[k], for each k of `mask`.
  RAINBOWX_INLINE void add_products(Mask mask, const float* inputs, const float* panel) {
    // A narrow strip has too few independent sums to hide the latency of a multiply-add, so
    // successive inputs go to separate copies of it.
    constexpr Index kCopies = 8 / kVectors;
    Strip copies[kCopies] = {*this};
    while (mask) {
#pragma GCC unroll 4
      for (Index copy = 0; copy < kCopies; ++copy) {
        if (!mask) break;
        const Index k = pop_first(mask);
        const float* row = panel + k * kWidth;
        asm("" : "+r"(row));  // Without this, GCC spends a register on each vector's address.
        copies[copy].add(row, inputs[k]);
      }
    }
    each([&](Index v) RAINBOWX_INLINE {
      parts[v] = copies[0].parts[v];
#pragma GCC unroll 4
      for (Index copy = 1; copy < kCopies; ++copy) parts[v] += copies[copy].parts[v];
    });
  }
};

// The transpose of a block of up to kSpan rows and columns, as the left factor of products.
class TransposedBlock {
 public:
  RAINBOWX_INLINE TransposedBlock(const float* block, Index stride, Index rows, Index columns)
      : columns_(columns) {
    transpose(block, stride, rows, columns,
              [&](Index column, Index row, const Vec& piece)
                  RAINBOWX_INLINE { store(values_ + column * kSpan + row, piece); });
    for (Index k = 0; k < columns; ++k) {
      masks_[k] = nonzeros(values_ + k * kSpan, round_up(rows, kLanes));
    }
  }

  // Adds blockᵀ · panel to `sums` [columns, stride]. It reads only the panel's `nonzero_rows`.
  template <typename Strip>
  RAINBOWX_INLINE void add_product(const float* panel, Mask nonzero_rows, float* sums,
                                   Index stride) const {
    for (Index k = 0, columns = columns_; k < columns; ++k) {
      if (!(masks_[k] & nonzero_rows)) continue;
      Strip strip;
      strip.add_products(masks_[k] & nonzero_rows, values_ + k * kSpan, panel);
      strip.add_to(sums + k * stride);
    }
  }

 private:
  alignas(64) float values_[kSpan * kSpan];
  Mask masks_[kSpan];
  Index columns_;
};

// Calls visit(strip), with a strip of zeros that holds `width` outputs, or kSpan if that is fewer.
template <typename Visit>
RAINBOWX_INLINE inline void with_strip(Index width, const Visit& visit) {
  if (width > 3 * kWidthStep) return visit(Strip<8>{});
  if (width > 2 * kWidthStep) return visit(Strip<6>{});
  if (width > kWidthStep) return visit(Strip<4>{});
  visit(Strip<2>{});
}

// The width of the strip that `with_strip` gives.
inline Index strip_width(Index width) { return std::min(kSpan, round_up(width, kWidthStep)); }

}  // namespace rainbowx::kernels
