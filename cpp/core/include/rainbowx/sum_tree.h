#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "rainbowx/zeroed_memory.h"

namespace rainbowx {

// Non-negative values, with search by cumulative sum. A node has eight children, which fill one
// cache line, and a batch moves through the tree one level at a time so that its misses overlap.
// Sums are recomputed from the children, so they depend on the leaves alone and never drift.
//
// `set` and `find` cost O(log capacity) an element. Bad input throws and changes nothing.
// Not synchronised: const calls may run together, but not beside `set`.
class SumTree {
 public:
  static constexpr std::int64_t kMaxCapacity = 2'000'000'000;
  static constexpr double kMaxValue = 1e298;  // So that a full tree's total is finite.

  explicit SumTree(std::int64_t capacity);

  // Where an index repeats, its last value wins.
  void set(std::span<const std::int64_t> indices, std::span<const double> values);
  void get(std::span<const std::int64_t> indices, std::span<double> values) const;

  // For each mass, the first leaf whose cumulative sum exceeds it. A leaf of value zero is never
  // returned: masses from the total upwards give the last positive leaf.
  void find(std::span<const double> masses, std::span<std::int64_t> indices) const;

  // Unchecked.
  double operator[](std::int64_t index) const { return levels_.front()[index]; }
  double total() const { return *levels_.back(); }
  std::int64_t capacity() const { return capacity_; }

 private:
  void check(std::span<const std::int64_t> indices) const;

  std::int64_t capacity_;
  ZeroedMemory nodes_;
  std::vector<double*> levels_;  // Leaves first; the last holds only the total.
};

}  // namespace rainbowx
