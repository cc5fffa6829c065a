#include "convolution.h"

#include "pooling.h"

namespace rainbowx::kernels {
namespace {

// Calls visit(field, source) for each field. The source is the row of level - 2 that lies at the
// field's centre, which is what a skip connection adds to it.
template <typename Visit>
RAINBOWX_INLINE inline void for_each_skip(const std::vector<Layer>& layers, const Shard& shard,
                                          Index level, const Visit& visit) {
  const auto center = [&](Index of_level, Index field) {
    const Index taps = layers[of_level].taps;
    return shard.levels[of_level].sources[field * taps + taps / 2];
  };
  for (Index field = 0; field < shard.levels[level].count; ++field) {
    visit(field, center(level - 1, center(level, field)));
  }
}

RAINBOWX_INLINE inline void rectify_gradient(const Rows& rows, float* gradient) {
  for (Index i = 0; i < rows.count * rows.stride; i += kLanes) {
    store(gradient + i, load(&rows.values[i]) <= 0 ? Vec{} : load(gradient + i));
  }
}

Index places_of(const Geometry& geometry) {
  return geometry.levels.back().height * geometry.levels.back().width;
}

}  // namespace

Convolution::Convolution(int threads, std::shared_ptr<const Patches> patches,
                         std::span<const Filters<const float>> filters, float* output, bool keep)
    : patches_(std::move(patches)), activations_(patches_->shards.size()) {
  const Geometry& geometry = patches_->geometry;
  run([&]() RAINBOWX_INLINE {
    for (Index index = 0; index < std::ssize(filters); ++index) {
      const Index in = index ? filters[index - 1].count : geometry.cell_size;
      layers_.push_back(pack(geometry, index, in, filters[index]));
    }
  });
  for_each_task(threads, std::ssize(activations_), [&](Index index) RAINBOWX_INLINE {
    const Shard& shard = patches_->shards[index];
    std::vector<Rows> rows;
    for (Index level = 0; level < std::ssize(layers_); ++level) {
      const Stage& stage = geometry.levels[level].stage;
      const Layer& layer = layers_[level];
      if (stage.pools) {
        rows.push_back(pool(layer.taps, shard.levels[level], rows.back()));
        continue;
      }
      if (level) {
        rows.back().mark([&](const float* values, Index count) RAINBOWX_INLINE {
          return stage.rectifies ? nonzeros<true>(values, count) : ~Mask{0};
        });
      }
      rows.push_back(forward(layer, shard.levels[level], level ? rows.back() : shard.cells));
      if (!stage.skips) continue;
      for_each_skip(layers_, shard, level, [&](Index field, Index source) RAINBOWX_INLINE {
        add_row(&rows[level - 2].values[source * layer.padded], layer.padded,
                &rows[level].values[field * layer.padded]);
      });
    }
    const Rows& last = rows.back();
    float* to = output + shard.images.begin * places_of(geometry) * last.size;
    for (Index place = 0; place < shard.images.size() * places_of(geometry); ++place) {
      const float* from = &last.values[shard.ids[place] * last.stride];
      to = std::transform(from, from + last.size, to, [](float sum) { return sum < 0 ? 0 : sum; });
    }
    if (keep) activations_[index] = std::move(rows);
  });
}

void Convolution::backward(int threads, const float* grad_output,
                           std::span<const Filters<float>> gradients) const {
  const Index shards = std::ssize(activations_), parts = std::min<Index>(threads, shards);
  const Index places = places_of(geometry()), layers = std::ssize(layers_);
  std::vector<Buffer<float>> sums(parts * layers), transposed(layers);
  for_each_task(threads, layers - 1, [&](Index task) RAINBOWX_INLINE {
    const Index level = task + 1;  // The first level's input needs no gradient.
    if (layers_[level].panels) transposed[level] = transposed_panels(layers_[level]);
  });
  for_each_task(threads, parts, [&](Index part) RAINBOWX_INLINE {
    Buffer<float>* const part_sums = &sums[part * layers];
    for (Index level = 0; level < layers; ++level)
      part_sums[level] = borrow_zeros(layers_[level].gradient_size());
    for (Index index = part; index < shards; index += parts) {
      const Shard& shard = patches_->shards[index];
      const std::vector<Rows>& rows = activations_[index];
      const Rows& last = rows.back();
      // These are the gradients of the current level's output and of the next level's skip.
      Buffer<float> grad_level = borrow_zeros(last.count * last.stride), grad_skip;
      const float* from = grad_output + shard.images.begin * places * last.size;
      for (Index place = 0; place < shard.images.size() * places; ++place, from += last.size) {
        float* to = &grad_level[shard.ids[place] * last.stride];
        for (Index i = 0; i < last.size; ++i) to[i] += from[i];
      }
      rectify_gradient(last, grad_level.get());
      for (Index level = layers - 1; level >= 0; --level) {
        const Stage& stage = geometry().levels[level].stage;
        const Layer& layer = layers_[level];
        const Rows& input = level ? rows[level - 1] : shard.cells;
        Buffer<float> grad_input = level ? borrow_zeros(input.count * input.stride) : nullptr;
        if (stage.pools) {
          unpool(layer.taps, shard.levels[level], input, grad_level.get(), grad_input.get());
        } else {
          backward_layer(layer, shard.levels[level], input, stage.rectifies, grad_level.get(),
                         transposed[level].get(), part_sums[level].get(), grad_input.get());
        }
        if (stage.rectifies) rectify_gradient(input, grad_input.get());
        if (grad_skip) {
          for_each_skip(layers_, shard, level + 1, [&](Index field, Index source) RAINBOWX_INLINE {
            add_row(&grad_skip[field * input.stride], input.stride,
                    &grad_input[source * input.stride]);
          });
        }
        grad_skip = stage.skips ? std::move(grad_level) : nullptr;
        grad_level = std::move(grad_input);
      }
    }
  });
  for_each_task(threads, layers, [&](Index level) RAINBOWX_INLINE {
    const Layer& layer = layers_[level];
    if (!layer.panels) return;
    for (Index part = 1; part < parts; ++part) {
      add_row(sums[part * layers + level].get(), layer.gradient_size(), sums[level].get());
    }
    unpack(layer, sums[level].get(), gradients[level]);
  });
}

}  // namespace rainbowx::kernels
