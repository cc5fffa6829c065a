#pragma once

#include <vector>

#include "linear.h"
#include "striped_rows.h"

namespace rainbowx::kernels {

// The gradient of a dense layer's weights under one draw of noise, held as its factors:
// xᵀ · grad_output for the means, and that times the noise for the sigmas.
class WeightGradient {
 public:
  WeightGradient(int threads, const LinearInputs& layer, const float* grad_output);

  // The gradient is computed in blocks, each for up to kSpan inputs of one member.
  Index blocks() const { return layer.members * ceil_div(layer.in, kSpan); }

  // Calls visit(sigma or not, offset in the weights, values [out]) for each input of the block.
  template <typename Visit>
  RAINBOWX_INLINE void for_each_row(Index block, const Visit& visit) const {
    const Index spans = ceil_div(layer.in, kSpan), member = block / spans;
    const Index first = block % spans * kSpan, count = std::min(kSpan, layer.in - first);
    // The padding keeps the rows from mapping to the same sets of the cache.
    const Index out = layer.out, stride = round_up(out, kSpan) + kWidthStep;
    const auto sums = borrow<float>(count * stride);
    fill(member, first, count, stride, sums.get());
    const float* noise = layer.noise_of(member);
    for (Index k = 0; k < count; ++k) {
      float* row = &sums[k * stride];
      const Index offset = (member * layer.in + first + k) * out;
      visit(false, offset, row);
      if (!noise) continue;
      const float in_noise = noise[first + k], *out_noise = noise + layer.in;
      for (Index i = 0; i < out; ++i) row[i] *= out_noise[i] * in_noise;
      visit(true, offset, row);
    }
  }

  void write(int threads, Noisy<float> gradient) const;

  // The squared norm of one member's gradient, for the means or for the sigmas. It comes from the
  // Gram matrices of the two factors, so the gradient itself is not computed.
  double squared_norm(Index member, bool of_sigma) const;

  const LinearInputs layer;

 private:
  void fill(Index member, Index first, Index count, Index stride, float* sums) const;

  const float* grad_output_;
  std::vector<StripedRows> grad_output_panels_;
};

void bias_gradient(const LinearInputs& layer, const float* grad_output, Noisy<float> gradient);

}  // namespace rainbowx::kernels
