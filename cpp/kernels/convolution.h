#pragma once

#include <memory>
#include <span>
#include <vector>

#include "convolution_layer.h"

namespace rainbowx::kernels {

// A pass through the stages of some patches, and a last ReLU. It keeps what its backward pass
// needs. There are `Filters` for each stage; those of a pool have only their count.
class Convolution {
 public:
  // `output` is [batch, height, width, filters]. Without `keep` there can be no backward pass.
  Convolution(int threads, std::shared_ptr<const Patches> patches,
              std::span<const Filters<const float>> filters, float* output, bool keep);

  // Each thread sums over some of the images, so the rounding depends on the number of threads.
  void backward(int threads, const float* grad_output,
                std::span<const Filters<float>> gradients) const;

  const Geometry& geometry() const { return patches_->geometry; }
  Index filters(std::size_t layer) const { return layers_[layer].out; }

 private:
  std::shared_ptr<const Patches> patches_;
  std::vector<Layer> layers_;
  // [shard, layer]: a row for each field, before ReLU.
  std::vector<std::vector<Rows>> activations_;
};

}  // namespace rainbowx::kernels
