#include "quantile_loss.h"

#include "tasks.h"

namespace rainbowx::kernels {

void quantile_huber(int threads, const Quantiles& quantiles, float kappa,
                    const QuantileLoss& result) {
  const Index count = quantiles.count, goal_count = quantiles.goal_count;
  threads = threads_for(threads, quantiles.rows * count * goal_count * kLanes);
  for_each_task(threads, quantiles.rows, [&](Index row) RAINBOWX_INLINE {
    const float* goals = quantiles.goals + row * goal_count;
    const float steepness = kappa > 0 ? 1 / kappa : 0, half_kappa = kappa / 2;
    double loss = 0, error = 0;
    for (Index first = 0; first < count; first += kLanes) {
      const Index at = row * count + first;
      const Vec value = load_first(quantiles.values + at, count - first);
      const Vec fraction = load_first(quantiles.fractions + at, count - first);
      Vec losses = {}, errors = {}, slopes = {};
      for (Index i = 0; i < goal_count; ++i) {
        const Vec gap = goals[i] - value, size = gap < 0 ? -gap : gap;
        const Vec lean = gap < 0 ? 1 - fraction : fraction;
        const Vec sign = gap < 0 ? Vec{} - 1 : gap > 0 ? Vec{} + 1 : Vec{};
        losses += lean * (size < kappa ? gap * gap * (steepness / 2) : size - half_kappa);
        slopes -= lean * (size < kappa ? gap * steepness : sign);
        errors += size;
      }
      for (Index lane = 0; lane < std::min(kLanes, count - first); ++lane) {
        loss += losses[lane], error += errors[lane];
        result.slopes[at + lane] = slopes[lane] / goal_count;
      }
    }
    result.losses[row] = loss / goal_count;
    result.errors[row] = error / goal_count;
  });
}

}  // namespace rainbowx::kernels
