#pragma once

#include "linear.h"
#include "values.h"

// A dense layer's inputs and the gradient of its output, with the zeros that ReLU leaves.
struct DenseLayer {
  static constexpr Index kMembers = 2;

  Index rows, in, out;
  Index draws;  // It is 0 for a layer without noise.
  Floats x = random_inputs();
  Floats noise = random_floats(kMembers * draws * (in + out));
  Floats grad_output = random_floats(kMembers * rows * out, 0.3f);

  Index weights() const { return kMembers * in * out; }

  LinearInputs inputs() const {
    return {kMembers,
            rows,
            in,
            out,
            x.data(),
            draws ? noise.data() : nullptr,
            std::max<Index>(draws, 1)};
  }

  // In these two, `row` counts through the rows of all members.
  double input_noise(Index row, Index k) const {
    return draws ? noise[row / (rows / draws) * (in + out) + k] : 0;
  }
  double output_noise(Index row, Index unit) const { return input_noise(row, in + unit); }

  Doubles naive_weight_gradient(bool of_sigma) const {
    Doubles gradient(weights());
    for (Index row = 0; row < kMembers * rows; ++row) {
      for (Index k = 0; k < in; ++k) {
        const double input = x[row * in + k] * (of_sigma ? input_noise(row, k) : 1);
        for (Index unit = 0; input != 0 && unit < out; ++unit) {
          gradient[(row / rows * in + k) * out + unit] +=
              input * grad_output[row * out + unit] * (of_sigma ? output_noise(row, unit) : 1);
        }
      }
    }
    return gradient;
  }

  // Every fifth input is zero in all rows, like a dead unit.
  Floats random_inputs() const {
    Floats values = random_floats(kMembers * rows * in, 0.4f);
    for (Index i = 0; i < std::ssize(values); ++i) {
      if (i % in % 5 == 4) values[i] = 0;
    }
    return values;
  }
};
