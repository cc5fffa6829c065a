#include "dense_layer.h"
#include "weight_gradient.h"

namespace {

struct Parameter {
  Floats mean, sigma;

  Noisy<float> writable(const DenseLayer& layer) {
    return {mean.data(), layer.draws ? sigma.data() : nullptr};
  }
  Noisy<const float> readable(const DenseLayer& layer) const {
    return {mean.data(), layer.draws ? sigma.data() : nullptr};
  }
};

Parameter random_parameter(Index size) { return {random_floats(size), random_floats(size)}; }

void check_output_and_input_gradient(int threads, const DenseLayer& layer) {
  const Index rows = layer.kMembers * layer.rows, in = layer.in, out = layer.out;
  const Parameter weight = random_parameter(layer.weights());
  const Parameter bias = random_parameter(layer.kMembers * out);
  Doubles expected_y(rows * out), expected_grad(rows * in);
  for (Index row = 0; row < rows; ++row) {
    const Index member = row / layer.rows;
    for (Index unit = 0; unit < out; ++unit) {
      const double noise = layer.output_noise(row, unit);
      double sum = bias.mean[member * out + unit] + bias.sigma[member * out + unit] * noise;
      for (Index k = 0; k < in; ++k) {
        const Index at = (member * in + k) * out + unit;
        const double value = weight.mean[at] + weight.sigma[at] * layer.input_noise(row, k) * noise;
        sum += layer.x[row * in + k] * value;
        expected_grad[row * in + k] += layer.grad_output[row * out + unit] * value;
      }
      expected_y[row * out + unit] = sum;
    }
  }
  Floats y = unwritten(rows * out);
  linear_forward(threads, layer.inputs(), weight.readable(layer), bias.readable(layer), y.data());
  CHECK(close(y, expected_y));
  if (layer.draws > 1) return;

  for (const bool only_nonzero : {false, true}) {
    Floats grad_input = unwritten(rows * in);
    input_gradient(threads, layer.inputs(), weight.readable(layer), layer.grad_output.data(),
                   only_nonzero, grad_input.data());
    for (Index i = 0; only_nonzero && i < rows * in; ++i) {
      const bool skipped = layer.x[i] == 0 && grad_input[i] == 0;
      if (skipped) expected_grad[i] = 0;
    }
    CHECK(close(grad_input, expected_grad));
  }
}

void check_parameter_gradients(int threads, const DenseLayer& layer) {
  const Index out = layer.out, biases = layer.kMembers * out;
  Parameter weight{unwritten(layer.weights()), unwritten(layer.weights())};
  Parameter bias{unwritten(biases), unwritten(biases)};
  WeightGradient(threads, layer.inputs(), layer.grad_output.data())
      .write(threads, weight.writable(layer));
  bias_gradient(layer.inputs(), layer.grad_output.data(), bias.writable(layer));

  Doubles expected_mean(biases), expected_sigma(biases);
  for (Index row = 0; row < layer.kMembers * layer.rows; ++row) {
    for (Index unit = 0; unit < out; ++unit) {
      const double gradient = layer.grad_output[row * out + unit];
      expected_mean[row / layer.rows * out + unit] += gradient;
      expected_sigma[row / layer.rows * out + unit] += gradient * layer.output_noise(row, unit);
    }
  }
  CHECK(close(weight.mean, layer.naive_weight_gradient(false)));
  CHECK(close(bias.mean, expected_mean));
  if (!layer.draws) return;
  CHECK(close(weight.sigma, layer.naive_weight_gradient(true)));
  CHECK(close(bias.sigma, expected_sigma));
}

void check(int threads, const DenseLayer& layer) {
  check_output_and_input_gradient(threads, layer);
  if (layer.draws <= 1) check_parameter_gradients(threads, layer);
}

}  // namespace

int main() {
  for (const Index draws : {0, 1}) {
    for (const Index in : {1, 13, 64, 77, 101}) {
      for (const Index rows : {1, 7}) check(1, {rows, in, 102 - in, draws});
    }
    check(3, {600, 131, 8, draws});  // Without noise, the layer is narrow.
    check(3, {101, 77, 48, draws});  // Without noise, it is multiplied in tiles.
    check(1, {260, 21, 19, draws});  // The rows fall into three bands.
    check(3, {20, 200, 70, draws});  // The inputs are divided among the threads.
  }
  check(1, {7, 70, 67, 7});   // The noise is applied to the activations.
  check(1, {18, 70, 67, 2});  // The noise is applied to the weights.
  check(3, {20, 200, 70, 10});
}
