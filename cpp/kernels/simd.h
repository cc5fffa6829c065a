#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

// Arithmetic is written once, on portable vectors, and inlined into one copy of each task for
// AVX2 and one for the baseline. Whatever a task calls in a hot loop carries this mark.
#define RAINBOWX_INLINE __attribute__((always_inline))

namespace rainbowx::kernels {

using Index = std::ptrdiff_t;
using Vec = float __attribute__((vector_size(32)));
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

RAINBOWX_INLINE inline void transpose(Vec (&rows)[kLanes]) {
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

#ifdef __x86_64__
template <typename Task>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_with_avx2(const Task& task, Index index) {
  task(index);
}
#endif

template <typename Task>
[[gnu::noinline]] void run(const Task& task, Index index) {
#if defined(__x86_64__) && !defined(RAINBOWX_BASELINE)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return run_with_avx2(task, index);
  }
#endif
  task(index);
}

// Calls task(0) .. task(count - 1), which must not throw. The team is PyTorch's own, and is used
// whole or not at all, because OpenMP ends and restarts threads whenever its size changes.
template <typename Task>
void for_each_task([[maybe_unused]] int threads, Index count, const Task& task) {
#ifdef _OPENMP
  if (threads > 1 && count > 1) {
#pragma omp parallel for schedule(static) num_threads(threads)
    for (Index index = 0; index < count; ++index) run(task, index);
    return;
  }
#endif
  for (Index index = 0; index < count; ++index) run(task, index);
}

// Calls task(begin, end) on runs of `length` that cover 0 .. count.
template <typename Task>
void for_each_run(int threads, Index count, Index length, const Task& task) {
  for_each_task(threads, ceil_div(count, length), [&](Index index) RAINBOWX_INLINE {
    task(index * length, std::min(count, (index + 1) * length));
  });
}

}  // namespace rainbowx::kernels
