#include "linear.h"

#include "sparse_product.h"

namespace rainbowx::kernels {
namespace {

SparseRows rows_of(int threads, const Linear& layer, const float* matrix, Index depth) {
  return {threads, layer.members, layer.rows, depth, [&](Index member, Index row) {
            const float* values = matrix + (member * layer.rows + row) * depth;
            return [values](Index k) { return values[k]; };
          }};
}

// With one draw the noise goes on the weights. With more it goes on the activations.
Factor weights_of(const Linear& layer) {
  if (layer.draws > 1) return {layer.out, layer.in, layer.weight};
  return {layer.out, layer.in, layer.weight, layer.weight_sigma, layer.noise};
}

const float* noise_of(const Linear& layer, Index member, Index row) {
  const Index draw = layer.draws == 1 ? 0 : row * layer.draws / layer.rows;
  return layer.noise + (member * layer.draws + draw) * (layer.in + layer.out);
}

void add_noise_of_each_draw(int threads, const Linear& layer, const float* x, float* y) {
  const SparseRows noisy(threads, layer.members, layer.rows, layer.in,
                         [&](Index member, Index row) {
                           const float* values = x + (member * layer.rows + row) * layer.in;
                           return [values, noise = noise_of(layer, member, row)](Index k) {
                             return values[k] * noise[k];
                           };
                         });
  multiply<true>(threads, noisy, {layer.out, layer.in, layer.weight_sigma},
                 [&](Index member, Index row, Index column, const float* sums, Index count)
                     RAINBOWX_INLINE {
                       float* to = y + (member * layer.rows + row) * layer.out + column;
                       const float* noise = noise_of(layer, member, row) + layer.in + column;
                       for (Index i = 0; i < count; ++i) to[i] += sums[i] * noise[i];
                     });
}

void bias_backward(const Linear& layer, const float* y_gradient, const LinearGradients& gradients) {
  for_each_task(1, layer.members, [&](Index member) RAINBOWX_INLINE {
    float* sums = gradients.bias + member * layer.out;
    std::fill_n(sums, layer.out, 0.0f);
    for (Index row = member * layer.rows; row < (member + 1) * layer.rows; ++row) {
      for (Index i = 0; i < layer.out; ++i) sums[i] += y_gradient[row * layer.out + i];
    }
    if (!layer.noise) return;
    const float* noise = noise_of(layer, member, 0) + layer.in;
    for (Index i = 0; i < layer.out; ++i) {
      gradients.bias_sigma[member * layer.out + i] = sums[i] * noise[i];
    }
  });
}

}  // namespace

void linear_forward(int threads, const Linear& layer, const float* x, float* y) {
  multiply<true>(threads, rows_of(threads, layer, x, layer.in), weights_of(layer),
                 [&](Index member, Index row, Index column, const float* sums, Index count)
                     RAINBOWX_INLINE {
                       float* to = y + (member * layer.rows + row) * layer.out + column;
                       const float* bias = layer.bias + member * layer.out + column;
                       for (Index i = 0; i < count; ++i) to[i] = sums[i] + bias[i];
                       if (!layer.noise) return;
                       const float* sigma = layer.bias_sigma + member * layer.out + column;
                       const float* noise = noise_of(layer, member, row) + layer.in + column;
                       for (Index i = 0; i < count; ++i) to[i] += sigma[i] * noise[i];
                     });
  if (layer.draws > 1) add_noise_of_each_draw(threads, layer, x, y);
}

void linear_backward(int threads, const Linear& layer, const float* x, const float* y_gradient,
                     const LinearGradients& gradients) {
  const Index rows = layer.rows, in = layer.in, out = layer.out;
  bias_backward(layer, y_gradient, gradients);
  if (gradients.input) {
    multiply<false>(threads, rows_of(threads, layer, y_gradient, out), weights_of(layer),
                    [&](Index member, Index row, Index column, const float* sums, Index count)
                        RAINBOWX_INLINE {
                          float* to = gradients.input + (member * rows + row) * in + column;
                          for (Index i = 0; i < count; ++i) to[i] = sums[i];
                        });
  }
  const SparseRows units(threads, layer.members, out, rows, [&](Index member, Index unit) {
    const float* values = y_gradient + member * rows * out + unit;
    return [values, out](Index row) { return values[row * out]; };
  });
  multiply<false>(threads, units, {rows, in, x},
                  [&](Index member, Index unit, Index column, const float* sums, Index count)
                      RAINBOWX_INLINE {
                        const Index at = (member * out + unit) * in + column;
                        float* to = gradients.weight + at;
                        for (Index i = 0; i < count; ++i) to[i] = sums[i];
                        if (!layer.noise) return;
                        const float* noise = noise_of(layer, member, 0);
                        const float unit_noise = noise[in + unit];
                        to = gradients.weight_sigma + at;
                        for (Index i = 0; i < count; ++i)
                          to[i] = sums[i] * (noise[column + i] * unit_noise);
                      });
}

}  // namespace rainbowx::kernels
