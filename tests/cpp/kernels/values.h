// Seeded inputs for the kernels' tests, and comparison with naive loops in double precision. Every
// array has its exact size, so that the address sanitizer sees any step outside.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "../check.h"
#include "simd.h"

using namespace rainbowx::kernels;
using Floats = std::vector<float>;
using Doubles = std::vector<double>;

// A number from 0 up to 1, which is the same with every standard library.
inline float uniform() {
  static std::uint64_t state = 0;
  state = state * 6364136223846793005 + 1442695040888963407;
  return (state >> 40) * 0x1p-24f;
}

// Values from -1 to 1, of which about `zero_fraction` are zero.
inline Floats random_floats(Index size, float zero_fraction = 0) {
  Floats values(size);
  for (float& value : values) value = uniform() < zero_fraction ? 0 : 2 * uniform() - 1;
  return values;
}

// An array for a kernel to fill. Any element that it leaves out fails the comparison.
inline Floats unwritten(Index size) { return Floats(size, NAN); }

// Whether every difference is within `tolerance` times the largest expected magnitude.
inline bool close(const Floats& actual, const Doubles& expected, double tolerance = 2e-5) {
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  return std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(),
                    [&](double a, double b) { return std::abs(a - b) <= tolerance * largest; });
}
