#include "rainbowx/sum_tree.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "require.h"

namespace rainbowx {
namespace {

constexpr int kLevelBits = 3;
constexpr int kChildren = 1 << kLevelBits;
// This many searches descend together. That hides cache misses, and still fits the L1 cache.
constexpr std::size_t kLanes = 64;

// The length of each level, leaves first, in whole cache lines.
std::vector<std::size_t> level_sizes(std::int64_t capacity) {
  require_range("capacity", capacity, 1, SumTree::kMaxCapacity);
  std::vector<std::size_t> sizes;
  std::size_t nodes = capacity;
  do {
    nodes = (nodes + kChildren - 1) / kChildren;
    sizes.push_back(nodes * kChildren);
  } while (nodes > 1);
  sizes.push_back(1);
  return sizes;
}

std::size_t tree_bytes(std::int64_t capacity) {
  const auto sizes = level_sizes(capacity);
  return std::reduce(sizes.begin(), sizes.end()) * sizeof(double);
}

double sum_of(const double* c) {
  return ((c[0] + c[4]) + (c[2] + c[6])) + ((c[1] + c[5]) + (c[3] + c[7]));
}

// Picks the child in which `mass` falls, and takes the earlier children off `mass`.
int descend(const double* children, double& mass) {
  double before[kChildren] = {0};
  double sum = 0;
  int child = 0;
  for (int next = 1; next < kChildren; ++next) {
    before[next] = sum += children[next - 1];
    child += sum <= mass;
  }
  // Rounding can carry a mass past the last positive child.
  while (children[child] == 0) [[unlikely]] {
    --child;
  }
  mass -= before[child];
  return child;
}

}  // namespace

SumTree::SumTree(std::int64_t capacity) : capacity_(capacity), nodes_(tree_bytes(capacity)) {
  double* level = nodes_.data<double>();
  for (std::size_t size : level_sizes(capacity)) {
    levels_.push_back(level);
    level += size;
  }
}

void SumTree::check(std::span<const std::int64_t> indices) const {
  for (std::size_t i = 0; i < indices.size(); ++i) {
    require<std::out_of_range>(indices[i] >= 0 && indices[i] < capacity_, "indices[", i, "] is ",
                               indices[i], "; expected 0 to ", capacity_ - 1);
    __builtin_prefetch(levels_[0] + indices[i]);
  }
}

void SumTree::set(std::span<const std::int64_t> indices, std::span<const double> values) {
  require_size("values", values.size(), indices.size());
  check(indices);
  for (std::size_t i = 0; i < values.size(); ++i) {
    require(values[i] >= 0 && values[i] <= kMaxValue, "values[", i, "] is ", values[i],
            "; expected a finite number from 0 to ", kMaxValue);
  }
  for (std::size_t i = 0; i < indices.size(); ++i) levels_[0][indices[i]] = values[i];
  for (std::size_t level = 1; level < levels_.size(); ++level) {
    const double* children = levels_[level - 1];
    double* parents = levels_[level];
    const int shift = kLevelBits * level;
    const auto refresh = [&](std::size_t node) {
      parents[node] = sum_of(children + node * kChildren);
    };
    if (const std::size_t nodes = ((capacity_ - 1) >> shift) + 1; nodes <= indices.size()) {
      for (std::size_t node = 0; node < nodes; ++node) refresh(node);
    } else {
      for (std::int64_t index : indices) refresh(index >> shift);
    }
  }
}

void SumTree::get(std::span<const std::int64_t> indices, std::span<double> values) const {
  require_size("values", values.size(), indices.size());
  check(indices);
  for (std::size_t i = 0; i < indices.size(); ++i) values[i] = levels_[0][indices[i]];
}

void SumTree::find(std::span<const double> masses, std::span<std::int64_t> indices) const {
  require_size("indices", indices.size(), masses.size());
  for (std::size_t i = 0; i < masses.size(); ++i) {
    require(masses[i] >= 0 && std::isfinite(masses[i]), "masses[", i, "] is ", masses[i],
            "; expected a finite number that is not negative");
  }
  require(masses.empty() || total() > 0, "there is nothing to find: every value is zero");
  for (std::size_t start = 0; start < masses.size(); start += kLanes) {
    const std::size_t lanes = std::min(kLanes, masses.size() - start);
    double mass[kLanes];
    std::int64_t node[kLanes] = {0};
    std::copy_n(masses.begin() + start, lanes, mass);
    for (std::size_t level = levels_.size() - 1; level-- > 0;) {
      const double* children = levels_[level];
      for (std::size_t i = 0; i < lanes; ++i) {
        node[i] = node[i] * kChildren + descend(children + node[i] * kChildren, mass[i]);
        if (level > 0) __builtin_prefetch(levels_[level - 1] + node[i] * kChildren);
      }
    }
    std::copy_n(node, lanes, indices.begin() + start);
  }
}

}  // namespace rainbowx
