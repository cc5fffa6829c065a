#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

// Arithmetic is written once, on portable vectors, and inlined into one copy of each task for
// AVX2 and one for the portable path. Whatever a task calls in a hot loop carries this mark.
#define RAINBOWX_INLINE __attribute__((always_inline))

namespace rainbowx::kernels {

using Index = std::ptrdiff_t;
using Vec = float __attribute__((vector_size(32)));
using Words = std::uint32_t __attribute__((vector_size(32)));
using Longs = std::uint64_t __attribute__((vector_size(32)));
inline constexpr Index kLanes = 8;

constexpr Index ceil_div(Index value, Index step) { return (value + step - 1) / step; }
constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

// Clang lowers the alignment only of a typedef.
typedef float UnalignedVec __attribute__((vector_size(32), aligned(4)));
RAINBOWX_INLINE inline Vec load(const float* from) {
  return *reinterpret_cast<const UnalignedVec*>(from);
}
RAINBOWX_INLINE inline void store(float* to, const Vec& value) {
  *reinterpret_cast<UnalignedVec*>(to) = value;
}

template <int... kPicks>
RAINBOWX_INLINE inline Vec shuffle(const Vec& a, const Vec& b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kPicks...);
#else
  using Picks = int __attribute__((vector_size(32)));
  return __builtin_shuffle(a, b, Picks{kPicks...});
#endif
}

RAINBOWX_INLINE inline void transpose_square(Vec (&rows)[kLanes]) {
  Vec pairs[kLanes], quads[kLanes];
  for (int i = 0; i < kLanes; i += 2) {
    pairs[i] = shuffle<0, 8, 1, 9, 4, 12, 5, 13>(rows[i], rows[i + 1]);
    pairs[i + 1] = shuffle<2, 10, 3, 11, 6, 14, 7, 15>(rows[i], rows[i + 1]);
  }
  for (int i = 0; i < 4; ++i) {
    const int from = i / 2 * 4 + i % 2;
    quads[2 * i] = shuffle<0, 1, 8, 9, 4, 5, 12, 13>(pairs[from], pairs[from + 2]);
    quads[2 * i + 1] = shuffle<2, 3, 10, 11, 6, 7, 14, 15>(pairs[from], pairs[from + 2]);
  }
  for (int i = 0; i < 4; ++i) {
    rows[i] = shuffle<0, 1, 2, 3, 8, 9, 10, 11>(quads[i], quads[i + 4]);
    rows[i + 4] = shuffle<4, 5, 6, 7, 12, 13, 14, 15>(quads[i], quads[i + 4]);
  }
}

// Loads the first `count` of eight values, without reading the others, which become zero.
RAINBOWX_INLINE inline Vec load_first(const float* from, Index count) {
  if (count >= kLanes) return load(from);
  Vec some = {};
  for (Index i = 0; i < count; ++i) some[i] = from[i];
  return some;
}

RAINBOWX_INLINE inline float sum_of_lanes(const Vec& v) {
  using Half = float __attribute__((vector_size(16)));
  Half half = Half{v[0], v[1], v[2], v[3]} + Half{v[4], v[5], v[6], v[7]};
  half += Half{half[2], half[3], half[2], half[3]};
  return half[0] + half[1];
}

RAINBOWX_INLINE inline std::uint32_t or_of_lanes(const Words& lanes) {
  Vec v = Vec(lanes);
  v = Vec(Words(v) | Words(shuffle<4, 5, 6, 7, 4, 5, 6, 7>(v, v)));
  const std::uint64_t pair = Longs(Words(v) | Words(shuffle<2, 3, 2, 3, 6, 7, 6, 7>(v, v)))[0];
  return static_cast<std::uint32_t>(pair | pair >> 32);
}

// Transposes the matrix [rows, columns] at `from`. Calls put(column, first row, piece) with eight
// values of a column at a time. A column's last piece is padded with zeros.
template <typename Put>
RAINBOWX_INLINE inline void transpose(const float* from, Index stride, Index rows, Index columns,
                                      const Put& put) {
  for (Index top = 0; top < rows; top += kLanes) {
    for (Index left = 0; left < columns; left += kLanes) {
      Vec square[kLanes];
      if (top + kLanes <= rows && left + kLanes <= columns) {
#pragma GCC unroll 8
        for (Index i = 0; i < kLanes; ++i) square[i] = load(from + (top + i) * stride + left);
        transpose_square(square);
#pragma GCC unroll 8
        for (Index i = 0; i < kLanes; ++i) put(left + i, top, square[i]);
        continue;
      }
      for (Index column = left; column < std::min(columns, left + kLanes); ++column) {
        Vec piece = {};
        for (Index i = 0; i < std::min(kLanes, rows - top); ++i) {
          piece[i] = from[(top + i) * stride + column];
        }
        put(column, top, piece);
      }
    }
  }
}

}  // namespace rainbowx::kernels
