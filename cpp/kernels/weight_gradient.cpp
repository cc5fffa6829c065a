#include "weight_gradient.h"

#include "tasks.h"

namespace rainbowx::kernels {
namespace {

// Returns the lower triangle of the Gram matrix m · mᵀ, as [rows, rows rounded up to 4]. If there
// are `scales`, each column of m is first multiplied by its scale.
RAINBOWX_INLINE inline std::vector<double> gram(const float* matrix, Index rows, Index columns,
                                                const float* scales) {
  constexpr Index kDepth = 256, kTall = 4, kWide = 2;
  const Index padded = round_up(rows, kTall);
  std::vector<double> result(padded * padded);
  const auto piece = borrow<float>(padded * kDepth);
  std::fill(&piece[0] + rows * kDepth, &piece[0] + padded * kDepth, 0.0f);
  for (Index first = 0; first < columns; first += kDepth) {
    const Index count = std::min(kDepth, columns - first);
    for (Index row = 0; row < rows; ++row) {
      for (Index i = 0; i < count; i += kLanes) {
        const Vec values = load_first(matrix + row * columns + first + i, count - i);
        store(&piece[row * kDepth + i],
              scales ? values * load_first(scales + first + i, count - i) : values);
      }
    }
    for (Index top = 0; top < padded; top += kTall) {
      for (Index left = 0; left < top + kTall; left += kWide) {
        Vec sums[kTall * kWide] = {};
        for (Index i = 0; i < count; i += kLanes) {
#pragma GCC unroll 8
          for (Index s = 0; s < kTall * kWide; ++s) {
            sums[s] += load(&piece[(top + s / kWide) * kDepth + i]) *
                       load(&piece[(left + s % kWide) * kDepth + i]);
          }
        }
#pragma GCC unroll 8
        for (Index s = 0; s < kTall * kWide; ++s) {
          result[(top + s / kWide) * padded + left + s % kWide] += sum_of_lanes(sums[s]);
        }
      }
    }
  }
  return result;
}

}  // namespace

WeightGradient::WeightGradient(int threads, const LinearInputs& layer, const float* grad_output)
    : layer(layer), grad_output_(grad_output), grad_output_panels_(layer.members) {
  for_each_task(threads, layer.members, [&](Index member) RAINBOWX_INLINE {
    grad_output_panels_[member] = {grad_output + member * layer.rows * layer.out, layer.rows,
                                   layer.out};
  });
}

void WeightGradient::fill(Index member, Index first, Index count, Index stride, float* sums) const {
  run([&, stride, sums]() RAINBOWX_INLINE {
    std::fill_n(sums, count * stride, 0.0f);
    const StripedRows& panels = grad_output_panels_[member];
    for (Index top = 0; top < layer.rows; top += kSpan) {
      const float* x = layer.x + (member * layer.rows + top) * layer.in + first;
      const TransposedBlock inputs(x, layer.in, std::min(kSpan, layer.rows - top), count);
      for (Index column = 0; column < layer.out; column += kSpan) {
        with_strip(layer.out - column, [&](auto zeros) RAINBOWX_INLINE {
          inputs.add_product<decltype(zeros)>(panels.strip(column) + top * zeros.kWidth,
                                              panels.nonzero_rows(column, top / kSpan),
                                              sums + column, stride);
        });
      }
    }
  });
}

void WeightGradient::write(int threads, Noisy<float> gradient) const {
  threads = threads_for(threads, layer.members * layer.rows * layer.in * layer.out);
  for_each_task(threads, blocks(), [&](Index block) RAINBOWX_INLINE {
    for_each_row(block, [&](bool sigma, Index offset, const float* values) RAINBOWX_INLINE {
      std::copy_n(values, layer.out, (sigma ? gradient.sigma : gradient.mean) + offset);
    });
  });
}

double WeightGradient::squared_norm(Index member, bool of_sigma) const {
  const Index rows = layer.rows, in = layer.in, out = layer.out, stride = round_up(rows, 4);
  const float* noise = of_sigma ? layer.noise_of(member) : nullptr;
  double total = 0;
  run([&]() RAINBOWX_INLINE {
    const auto input_gram = gram(layer.x + member * rows * in, rows, in, noise);
    const auto output_gram =
        gram(grad_output_ + member * rows * out, rows, out, noise ? noise + in : noise);
    for (Index row = 0; row < rows; ++row) {
      for (Index at = row * stride; at <= row * stride + row; ++at) {
        total += (at == row * stride + row ? 1 : 2) * input_gram[at] * output_gram[at];
      }
    }
  });
  return total < 0 ? 0 : total;  // Rounding can make it negative. A NaN stays NaN.
}

void bias_gradient(const LinearInputs& layer, const float* grad_output, Noisy<float> gradient) {
  const Index out = layer.out;
  for_each_task(1, layer.members, [&](Index member) RAINBOWX_INLINE {
    float* sums = gradient.mean + member * out;
    std::fill_n(sums, out, 0.0f);
    for (Index row = member * layer.rows; row < (member + 1) * layer.rows; ++row) {
      for (Index i = 0; i < out; ++i) sums[i] += grad_output[row * out + i];
    }
    const float* noise = layer.noise_of(member);
    for (Index i = 0; noise && i < out; ++i) {
      gradient.sigma[member * out + i] = sums[i] * noise[layer.in + i];
    }
  });
}

}  // namespace rainbowx::kernels
