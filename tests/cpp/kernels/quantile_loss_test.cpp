#include "quantile_loss.h"

#include "values.h"

namespace {

// Equation 10 of Dabney et al. (2018), divided by kappa. Kappa 0 gives the plain quantile loss.
void check(int threads, Index rows, Index count, Index target_count, float kappa) {
  // The zeros make some values equal their targets.
  const Floats values = random_floats(rows * count, 0.2f);
  const Floats targets = random_floats(rows * target_count, 0.2f);
  Floats fractions(rows * count);
  for (float& fraction : fractions) fraction = uniform();
  Floats losses = unwritten(rows), errors = unwritten(rows), slopes = unwritten(rows * count);
  quantile_huber(threads,
                 {rows, count, target_count, values.data(), targets.data(), fractions.data()},
                 kappa, {losses.data(), errors.data(), slopes.data()});

  Doubles expected_losses(rows), expected_errors(rows), expected_slopes(rows * count);
  for (Index i = 0; i < rows * count; ++i) {
    const Index row = i / count;
    for (Index j = 0; j < target_count; ++j) {
      const double error = double{targets[row * target_count + j]} - values[i];
      const double weight = std::abs(fractions[i] - (error < 0)) / target_count;
      const bool quadratic = std::abs(error) < kappa;
      expected_losses[row] +=
          weight * (quadratic ? error * error / (2 * kappa) : std::abs(error) - kappa / 2);
      expected_slopes[i] -= weight * (quadratic ? error / kappa : (error > 0) - (error < 0));
      expected_errors[row] += std::abs(error) / target_count;
    }
  }
  CHECK(close(losses, expected_losses));
  CHECK(close(errors, expected_errors));
  CHECK(close(slopes, expected_slopes));
}

}  // namespace

int main() {
  for (const float kappa : {0.0f, 0.5f, 1.0f}) {
    for (const Index count : {1, 7, 8, 9, 51}) check(1, 3, count, 52 - count, kappa);
  }
  check(3, 32, 51, 51, 1);
}
