#pragma once

#include <exception>

#include "rainbowx/vector_path.h"
#include "simd.h"

namespace rainbowx::kernels {

// Whether this build can run a kernel on more than one thread.
#ifdef _OPENMP
inline constexpr bool kThreaded = true;
#else
inline constexpr bool kThreaded = false;
#endif

#ifdef __x86_64__
template <typename Task>
[[gnu::target("avx2,fma,bmi,bmi2"), gnu::flatten]] void run_with_avx2(const Task& task) {
  task();
}
#endif

// Calls the copy of `task` that was compiled for the chosen vector path.
template <typename Task>
[[gnu::noinline]] void run(const Task& task) {
#ifdef __x86_64__
  if (use_avx2()) return run_with_avx2(task);
#endif
  task();
}

// Runs task(0) .. task(count - 1). The threads are PyTorch's OpenMP team. Either one or all of
// them are used, because OpenMP ends and restarts threads whenever the team's size changes.
template <typename Task>
void for_each_task([[maybe_unused]] int threads, Index count, const Task& task) {
  const auto run_one = [&](Index index) { run([&]() RAINBOWX_INLINE { task(index); }); };
#ifdef _OPENMP
  if (threads > 1 && count > 1) {
    std::exception_ptr failure;
#pragma omp parallel for schedule(static) num_threads(threads)
    for (Index index = 0; index < count; ++index) {
      try {
        run_one(index);
      } catch (...) {
#pragma omp critical
        failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
    return;
  }
#endif
  for (Index index = 0; index < count; ++index) run_one(index);
}

// Returns one thread, unless there are enough multiplications to repay waking the others.
inline int threads_for(int threads, Index multiplications) {
  return multiplications < (1 << 19) ? 1 : threads;
}

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

// Splits 0 .. count into `parts` nearly equal ranges, and returns the one numbered `part`.
inline Range part_of(Index count, Index part, Index parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

}  // namespace rainbowx::kernels
