#include "quantile_loss.h"

#include "tasks.h"

namespace rainbowx::kernels {

void quantile_huber(int threads, const Quantiles& quantiles, float kappa,
                    const QuantileLoss& result) {
  const Index count = quantiles.count, target_count = quantiles.target_count;
  threads = threads_for(threads, quantiles.rows * count * target_count * kLanes);
  for_each_task(threads, quantiles.rows, [&](Index row) RAINBOWX_INLINE {
    const float* targets = quantiles.targets + row * target_count;
    const float inverse_kappa = kappa > 0 ? 1 / kappa : 0, half_kappa = kappa / 2;
    double loss = 0, error = 0;
    for (Index first = 0; first < count; first += kLanes) {
      const Index at = row * count + first;
      const Vec value = load_first(quantiles.values + at, count - first);
      const Vec fraction = load_first(quantiles.fractions + at, count - first);
      Vec losses = {}, errors = {}, slopes = {};
      for (Index i = 0; i < target_count; ++i) {
        const Vec td_error = targets[i] - value, abs_error = td_error < 0 ? -td_error : td_error;
        const Vec quantile_weight = td_error < 0 ? 1 - fraction : fraction;
        const Vec sign = td_error < 0 ? Vec{} - 1 : td_error > 0 ? Vec{} + 1 : Vec{};
        losses += quantile_weight * (abs_error < kappa ? td_error * td_error * (inverse_kappa / 2)
                                                       : abs_error - half_kappa);
        slopes -= quantile_weight * (abs_error < kappa ? td_error * inverse_kappa : sign);
        errors += abs_error;
      }
      for (Index lane = 0; lane < std::min(kLanes, count - first); ++lane) {
        loss += losses[lane], error += errors[lane];
        result.slopes[at + lane] = slopes[lane] / target_count;
      }
    }
    result.losses[row] = loss / target_count;
    result.errors[row] = error / target_count;
  });
}

}  // namespace rainbowx::kernels
