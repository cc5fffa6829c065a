#include "layer_norm.h"

#include "values.h"

namespace {

// With a small `spread`, the variance is near epsilon, so that epsilon is checked too.
void check(Index members, Index rows, Index size, float spread) {
  const Index total = members * rows * size;
  Floats x = random_floats(total);
  for (float& value : x) value = (value + 0.5f) * spread;
  const Floats gain = random_floats(members * size), bias = random_floats(members * size);
  const Floats grad_output = random_floats(total);
  Floats y = unwritten(total), grad_input = y;
  Floats grad_gain = unwritten(members * size), grad_bias = grad_gain;
  const LayerNorm layer{members, rows, size, x.data(), gain.data()};
  layer_norm_forward(layer, bias.data(), y.data());
  layer_norm_backward(layer, y.data(), grad_output.data(), grad_input.data(), grad_gain.data(),
                      grad_bias.data());

  Doubles expected_y(total), expected_grad_input(total);
  Doubles expected_grad_gain(members * size), expected_grad_bias(members * size);
  for (Index row = 0; row < members * rows; ++row) {
    const Index first = row * size, first_gain = row / rows * size;
    double mean = 0, variance = 0;
    for (Index i = 0; i < size; ++i) mean += double{x[first + i]} / size;
    for (Index i = 0; i < size; ++i) variance += std::pow(x[first + i] - mean, 2) / size;
    const double deviation = std::sqrt(variance + 1e-5);
    const auto normalised = [&](Index i) { return (x[first + i] - mean) / deviation; };
    for (Index i = 0; i < size; ++i) {
      expected_y[first + i] =
          std::max(0.0, normalised(i) * gain[first_gain + i] + bias[first_gain + i]);
      if (y[first + i] == 0) continue;
      const double gradient = grad_output[first + i];
      expected_grad_gain[first_gain + i] += gradient * normalised(i);
      expected_grad_bias[first_gain + i] += gradient;
      for (Index j = 0; j < size; ++j) {
        const double jacobian = ((i == j) - (1 + normalised(i) * normalised(j)) / size) / deviation;
        expected_grad_input[first + j] += gradient * gain[first_gain + i] * jacobian;
      }
    }
  }
  CHECK(close(y, expected_y));
  CHECK(close(grad_input, expected_grad_input));
  CHECK(close(grad_gain, expected_grad_gain));
  CHECK(close(grad_bias, expected_grad_bias));
}

}  // namespace

int main() {
  for (const Index size : {3, 15, 16, 17, 37, 128}) {
    check(1, 2, size, 1);
    check(3, 5, size, 0.01f);
  }
}
