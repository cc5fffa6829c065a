#pragma once

#include <memory>
#include <span>
#include <vector>

#include "patches.h"

namespace rainbowx::kernels {

template <typename Float>
struct Filters {
  Index count;
  Float* weight;  // [count, kernel, kernel, channels below]
  Float* bias;    // [count]
};

// A pass through the stages of some patches, and a last ReLU. It keeps what its backward pass
// needs. There are `Filters` for each stage; those of a pool have only their count.
class Convolution {
 public:
  // `output` is [batch, height, width, filters]. Without `keep` there can be no backward pass.
  Convolution(int threads, std::shared_ptr<const Patches> patches,
              std::span<const Filters<const float>> filters, float* output, bool keep);

  // Each thread sums a share of the images, so the rounding depends on their number.
  void backward(int threads, const float* output_gradient,
                std::span<const Filters<float>> gradients) const;

  const Geometry& geometry() const { return patches_->geometry; }
  Index filters(std::size_t layer) const { return layers_[layer].out; }

  // One layer's weights as panels: for each strip of filters [taps × in, strip], then the biases.
  struct Layer {
    Index taps, in, out, padded;
    std::vector<Index> rows;  // For each weight of a filter, its row in the panels.
    Buffer<float> panels;

    Index depth() const { return taps * in; }
    Index in_padded() const { return round_up(in, kWidthStep); }
    Index gradient_size() const { return panels ? (taps * in_padded() + 1) * padded : 0; }
  };

 private:
  std::shared_ptr<const Patches> patches_;
  std::vector<Layer> layers_;
  std::vector<std::vector<Rows>>
      activations_;  // [shard, layer]: a row for each field, before ReLU.
};

}  // namespace rainbowx::kernels
