#include "convolution.h"

namespace rainbowx::kernels {
namespace {

constexpr Index kTileRows = 6;
constexpr Index kRunFields = 10 * kTileRows;  // Their rows stay in the first-level cache.

// A block of sums, kChannelStep wide, that stays in registers.
template <Index kRows>
struct Tile {
  Vec low[kRows] = {}, high[kRows] = {};

  // Adds left(row, k) × the kChannelStep values at right(k), for each k below `depth`.
  template <typename Left, typename Right>
  RAINBOWX_INLINE void add_products(Index depth, const Left& left, const Right& right) {
#pragma GCC unroll 2
    for (Index k = 0; k < depth; ++k) {
      const Vec right_low = load(right(k)), right_high = load(right(k) + kLanes);
#pragma GCC unroll 8
      for (Index row = 0; row < kRows; ++row) {
        low[row] += right_low * left(row, k);
        high[row] += right_high * left(row, k);
      }
    }
  }

  // Adds the first `rows` rows to the memory at to(row).
  template <typename To>
  RAINBOWX_INLINE void add_to(Index rows, const To& to) const {
#pragma GCC unroll 8
    for (Index row = 0; row < kRows; ++row) {
      if (row >= rows) break;
      float* at = to(row);
      store(at, load(at) + low[row]);
      store(at + kLanes, load(at + kLanes) + high[row]);
    }
  }
};

// One layer as a product: each field reads `taps` rows of `input`, side by side.
struct Layer {
  Layer(const Patches& patches, std::span<const Filters<const float>> layers,
        const Activations& activations, std::size_t index)
      : filters(layers[index]),
        fields(patches.levels[index].count),
        taps(patches.levels[index].taps),
        sources(patches.levels[index].sources.get()),
        input(index ? activations[index - 1].get() : patches.cells.get()),
        in(index ? layers[index - 1].count : patches.cell_size),
        in_padded(round_up(in, kChannelStep)),
        out_padded(round_up(filters.count, kChannelStep)),
        columns(taps * in) {
    const Index side = index ? 1 : patches.cell_side, channels = in / (side * side);
    const Index kernel = patches.levels[index].kernel;
    Index* column = columns.data();
    for (Index top = 0; top < kernel; top += side) {
      for (Index left = 0; left < kernel; left += side) {
        for (Index channel = 0; channel < channels; ++channel) {
          for (Index y = top; y < top + side; ++y) {
            for (Index x = left; x < left + side; ++x)
              *column++ = (y * kernel + x) * channels + channel;
          }
        }
      }
    }
  }

  Index source(Index field, Index tap) const { return sources[field * taps + tap] * in_padded; }

  const Filters<const float> filters;
  const Index fields, taps;
  const std::int32_t* const sources;
  const float* const input;
  const Index in, in_padded, out_padded;
  std::vector<Index> columns;  // [taps, in]: where a filter keeps the weight of each.
};

Buffer<float> forward(int threads, const Layer& layer) {
  const Index depth = layer.taps * layer.in, out = layer.out_padded;
  const auto panels = borrow<float>((depth + 1) * out);  // [panel, weights then bias, step]
  for_each_run(threads, out, kChannelStep, [&](Index begin, Index) RAINBOWX_INLINE {
    float* panel = &panels[begin * (depth + 1)];
    const Index count = std::min(kChannelStep, layer.filters.count - begin);
    if (count < kChannelStep) std::fill_n(panel, (depth + 1) * kChannelStep, 0.0f);
    for (Index k = 0; k < depth; ++k) {
      const float* weight = layer.filters.weight + begin * depth + layer.columns[k];
      for (Index i = 0; i < count; ++i) panel[k * kChannelStep + i] = weight[i * depth];
    }
    std::copy_n(layer.filters.bias + begin, count, panel + depth * kChannelStep);
  });
  auto output = borrow<float>(round_up(layer.fields, kTileRows) * out);
  for_each_run(threads, layer.fields, kRunFields, [&](Index begin, Index end) RAINBOWX_INLINE {
    for (Index filter = 0; filter < out; filter += kChannelStep) {
      const float* panel = &panels[filter * (depth + 1)];
      for (Index field = begin; field < end; field += kTileRows) {
        Tile<kTileRows> tile;
        for (Index tap = 0; tap < layer.taps; ++tap) {
          const float* rows[kTileRows];
#pragma GCC unroll 8
          for (Index i = 0; i < kTileRows; ++i) {
            rows[i] = layer.input + layer.source(std::min(field + i, end - 1), tap);
          }
          const float* weights = panel + tap * layer.in * kChannelStep;
          tile.add_products(
              layer.in, [&](Index row, Index k) { return rows[row][k]; },
              [&](Index k) { return weights + k * kChannelStep; });
        }
        const float* bias = panel + depth * kChannelStep;
#pragma GCC unroll 8
        for (Index i = 0; i < kTileRows; ++i) {
          const Vec low = tile.low[i] + load(bias), high = tile.high[i] + load(bias + kLanes);
          store(&output[(field + i) * out + filter], low < 0 ? Vec{} : low);
          store(&output[(field + i) * out + filter + kLanes], high < 0 ? Vec{} : high);
        }
      }
    }
  });
  return output;
}

// Adds to `sums` [out_padded, taps, in_padded] and, after those, [out_padded] for the bias.
RAINBOWX_INLINE inline void add_weight_gradient(const Layer& layer, const float* gradient,
                                                Index begin, Index end, float* sums) {
  constexpr Index kFilters = 4;
  const Index out = layer.out_padded, width = layer.taps * layer.in_padded;
  for (Index tap = 0; tap < layer.taps; ++tap) {
    const float* rows[kRunFields];
    for (Index i = begin; i < end; ++i) rows[i - begin] = layer.input + layer.source(i, tap);
    for (Index channel = 0; channel < layer.in_padded; channel += kChannelStep) {
      for (Index filter = 0; filter < out; filter += kFilters) {
        const float* left = gradient + begin * out + filter;
        Tile<kFilters> tile;
        tile.add_products(
            end - begin, [&](Index row, Index k) { return left[k * out + row]; },
            [&](Index k) { return rows[k] + channel; });
        float* to = sums + filter * width + tap * layer.in_padded + channel;
        tile.add_to(kFilters, [&](Index row) { return to + row * width; });
      }
    }
  }
  for (Index field = begin; field < end; ++field) {
    for (Index i = 0; i < out; ++i) sums[out * width + i] += gradient[field * out + i];
  }
}

// The weights of a layer past the first, as [taps, in_padded / step, filters, step].
Buffer<float> panels_by_input(const Layer& layer) {
  const Index out = layer.filters.count;
  auto panels = borrow<float>(layer.taps * layer.in_padded * out);
  float* to = panels.get();
  for (Index tap = 0; tap < layer.taps; ++tap) {
    for (Index channel = 0; channel < layer.in; channel += kChannelStep) {
      const Index count = std::min(kChannelStep, layer.in - channel);
      for (Index filter = 0; filter < out; ++filter, to += kChannelStep) {
        const float* from = layer.filters.weight + (filter * layer.taps + tap) * layer.in + channel;
        std::fill_n(to, kChannelStep, 0.0f);
        std::copy_n(from, count, to);
      }
    }
  }
  return panels;
}

RAINBOWX_INLINE inline void add_input_gradient(const Layer& layer, const float* panel,
                                               const float* gradient, Index begin, Index end,
                                               float* sums) {
  for (Index tap = 0; tap < layer.taps; ++tap) {
    for (Index channel = 0; channel < layer.in_padded; channel += kChannelStep) {
      for (Index field = begin; field < end; field += kTileRows) {
        const float* rows[kTileRows];
#pragma GCC unroll 8
        for (Index i = 0; i < kTileRows; ++i) {
          rows[i] = gradient + std::min(field + i, end - 1) * layer.out_padded;
        }
        Tile<kTileRows> tile;
        tile.add_products(
            layer.filters.count, [&](Index row, Index k) { return rows[row][k]; },
            [&](Index k) { return panel + k * kChannelStep; });
        tile.add_to(end - field,
                    [&](Index row) { return sums + layer.source(field + row, tap) + channel; });
      }
      panel += layer.filters.count * kChannelStep;
    }
  }
}

// Sums that each shard builds apart.
struct Partials {
  Partials(Index shards, Index size)
      : shards(shards), size(size), data(borrow<float>(shards * size)) {}

  float* cleared(Index shard) const { return std::fill_n(&data[shard * size], size, 0.0f) - size; }

  // Gathers begin .. end of every shard in the first.
  RAINBOWX_INLINE float* total(Index begin, Index end) const {
    float* sums = data.get();
    for (Index shard = 1; shard < shards; ++shard) {
      for (Index i = begin; i < end; ++i) sums[i] += sums[shard * size + i];
    }
    return sums;
  }

  Index shards, size;
  Buffer<float> data;
};

// From the gradient of a layer's activations to those of its filters and its `inputs` rows.
Partials backward(int threads, const Layer& layer, const float* activations, const Partials& above,
                  Index inputs, const Filters<float>& result) {
  const Index out = layer.out_padded, width = layer.taps * layer.in_padded;
  const Index shards = std::min<Index>(threads, ceil_div(layer.fields, kRunFields));
  const Partials weights(shards, out * (width + 1));
  Partials below(shards, inputs * layer.in_padded);
  const auto panels = inputs ? panels_by_input(layer) : nullptr;
  for_each_task(threads, shards, [&](Index shard) RAINBOWX_INLINE {
    float *weight_sums = weights.cleared(shard), *input_sums = below.cleared(shard);
    const Index last = layer.fields * (shard + 1) / shards;
    for (Index begin = layer.fields * shard / shards; begin < last; begin += kRunFields) {
      const Index end = std::min(last, begin + kRunFields);
      float* gradient = above.total(begin * out, end * out);
      for (Index i = begin * out; i < end * out; i += kLanes) {
        store(gradient + i, load(activations + i) <= 0 ? Vec{} : load(gradient + i));
      }
      add_weight_gradient(layer, gradient, begin, end, weight_sums);
      if (inputs) add_input_gradient(layer, panels.get(), gradient, begin, end, input_sums);
    }
  });
  for_each_task(threads, result.count, [&](Index filter) RAINBOWX_INLINE {
    const float* sums = weights.total(filter * width, (filter + 1) * width) + filter * width;
    float* to = result.weight + filter * layer.taps * layer.in;
    for (Index tap = 0; tap < layer.taps; ++tap) {
      for (Index i = 0; i < layer.in; ++i) {
        to[layer.columns[tap * layer.in + i]] = sums[tap * layer.in_padded + i];
      }
    }
  });
  std::copy_n(weights.total(out * width, weights.size) + out * width, result.count, result.bias);
  return below;
}

}  // namespace

Activations convolve(int threads, const Patches& patches,
                     std::span<const Filters<const float>> layers, float* output) {
  Activations activations;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    activations.push_back(forward(threads, {patches, layers, activations, index}));
  }
  const Index out = layers.back().count, padded = round_up(out, kChannelStep);
  const Index places = patches.batch * patches.height * patches.width;
  for_each_run(threads, places, 256, [&](Index begin, Index end) RAINBOWX_INLINE {
    for (Index place = begin; place < end; ++place) {
      std::copy_n(&activations.back()[patches.ids[place] * padded], out, output + place * out);
    }
  });
  return activations;
}

void convolve_backward(int threads, const Patches& patches,
                       std::span<const Filters<const float>> layers, const Activations& activations,
                       const float* output_gradient, std::span<const Filters<float>> gradients) {
  const Index out = layers.back().count, padded = round_up(out, kChannelStep);
  Partials gradient(1, patches.levels.back().count * padded);
  for_each_task(1, 1, [&](Index) RAINBOWX_INLINE {
    float* sums = gradient.cleared(0);
    for (Index place = 0; place < patches.batch * patches.height * patches.width; ++place) {
      float* to = sums + patches.ids[place] * padded;
      for (Index i = 0; i < out; ++i) to[i] += output_gradient[place * out + i];
    }
  });
  for (std::size_t index = layers.size(); index-- > 0;) {
    const Index inputs = index ? patches.levels[index - 1].count : 0;
    gradient = backward(threads, {patches, layers, activations, index}, activations[index].get(),
                        gradient, inputs, gradients[index]);
  }
}

}  // namespace rainbowx::kernels
