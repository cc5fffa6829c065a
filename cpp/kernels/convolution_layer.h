#pragma once

#include <cstdlib>
#include <span>
#include <vector>

#include "patches.h"

// One convolution over distinct fields.
//
// A field's activation is a sum over its taps, the positions in its window. Each term is the
// product of one input row with that tap's weights. Even fields that differ have most of those
// products in common, so each distinct product is computed once.
namespace rainbowx::kernels {

template <typename Float>
struct Filters {
  Index count;
  Float* weight;  // [count, kernel, kernel, input channels]
  Float* bias;    // [count]
};

// One layer's weights as panels: for each strip of filters [taps × in, strip], then the biases.
struct Layer {
  Index taps, in, out, padded;
  std::vector<Index> rows;  // For each weight of a filter, its row in the panels.
  Buffer<float> panels;

  Index depth() const { return taps * in; }
  Index in_padded() const { return round_up(in, kWidthStep); }
  Index gradient_size() const { return panels ? (taps * in_padded() + 1) * padded : 0; }
};

// The most fields in a run. Their sums and products stay in the second-level cache.
inline constexpr Index kRunFields = 512;

// The distinct rows that one tap reads, over a run of fields.
class TapSources {
 public:
  explicit TapSources(Index rows) : places_(borrow<std::int32_t>(rows)) {
    std::fill_n(places_.get(), rows, -1);
  }

  RAINBOWX_INLINE void find(const Shard::Fields& fields, Index taps, Index tap, Range run) {
    for (Index i = 0; i < count; ++i) places_[rows[i]] = -1;
    std::int32_t found = 0;
    for (Index i = 0; i < run.size(); ++i) {
      const std::int32_t row = fields.sources[(run.begin + i) * taps + tap], known = places_[row];
      // A branch on whether the row is new would be unpredictable. `known >> 31` is -1 if it is.
      rows[found] = row;
      of_field[i] = places_[row] = known + (known >> 31 & (found + 1));
      found -= known >> 31;
    }
    count = found;
  }

  Index count = 0;
  std::int32_t rows[kRunFields];
  std::int32_t of_field[kRunFields];  // For each field, where its source is in `rows`.

 private:
  Buffer<std::int32_t> places_;
};

// Calls visit(run of fields, sources, tap, first filter of a strip).
template <typename Visit>
RAINBOWX_INLINE inline void for_each_tap(const Layer& layer, const Shard::Fields& fields,
                                         const Rows& input, const Visit& visit) {
  TapSources sources(input.count + 1);
  const Index runs = ceil_div(fields.count, kRunFields);
  for (Index part = 0; part < runs; ++part) {
    const Range run = part_of(fields.count, part, runs);
    for (Index tap = 0; tap < layer.taps; ++tap) {
      sources.find(fields, layer.taps, tap, run);
      for (Index filter = 0; filter < layer.padded; filter += kSpan)
        visit(run, sources, tap, filter);
    }
  }
}

// Copies the filters of level `index` into panels.
RAINBOWX_INLINE inline Layer pack(const Geometry& geometry, Index index, Index in,
                                  const Filters<const float>& filters) {
  const Geometry::Level& level = geometry.levels[index];
  Layer layer{level.taps(), in, filters.count, round_up(filters.count, kWidthStep), {}, nullptr};
  if (level.stage.pools) return layer;
  const Index side = index ? 1 : geometry.cell_side, depth = layer.depth();
  layer.rows.resize(depth);
  for (Index y = 0, *row = layer.rows.data(); y < level.stage.kernel; ++y) {
    for (Index x = 0; x < level.stage.kernel; ++x) {
      const Index tap = y / side * level.span + x / side;
      const Index first = tap * in + y % side * side + x % side;
      for (Index offset = 0; offset < in; offset += side * side) *row++ = first + offset;
    }
  }
  layer.panels = borrow<float>((depth + 1) * layer.padded);
  float* const bias = &layer.panels[depth * layer.padded];
  std::fill(layer.padded == layer.out ? bias : layer.panels.get(), bias + layer.padded, 0.0f);
  std::copy_n(filters.bias, layer.out, bias);
  for (Index filter = 0; filter < layer.out; filter += kSpan) {
    const Index width = strip_width(layer.out - filter);
    transpose(filters.weight + filter * depth, depth, std::min(kSpan, layer.out - filter), depth,
              [width, rows = layer.rows.data(), panel = &layer.panels[filter * depth]](
                  Index k, Index top, const Vec& piece)
                  RAINBOWX_INLINE { store(panel + rows[k] * width + top, piece); });
  }
  return layer;
}

// Copies a gradient from the layout of `backward_layer` to that of the filters.
RAINBOWX_INLINE inline void unpack(const Layer& layer, const float* sums,
                                   const Filters<float>& filters) {
  const Index depth = layer.depth(), stride = layer.in_padded();
  std::vector<Index> places(depth);
  for (Index k = 0; k < depth; ++k) {
    const auto [tap, input] = std::div(layer.rows[k], layer.in);
    places[k] = tap * layer.padded * stride + input;
  }
  for (Index filter = 0; filter < layer.out; ++filter) {
    for (Index k = 0; k < depth; ++k)
      filters.weight[filter * depth + k] = sums[filter * stride + places[k]];
  }
  std::copy_n(sums + layer.taps * layer.padded * stride, layer.out, filters.bias);
}

// Writes `products` [sources, strip]: each source row times one tap's weights, `panel`.
template <typename Strip>
RAINBOWX_INLINE inline void multiply_sources(const TapSources& sources, const Rows& input,
                                             const float* panel, float* products) {
  const Index spans = input.spans(), stride = input.stride;
  const float* const values = input.values.get();
  const Mask* const masks = input.masks.get();
  for (Index i = 0; i < sources.count; ++i) {
    const Index row = sources.rows[i];
    Strip strip;
    for (Index span = 0; span < spans; ++span) {
      strip.add_products(masks[row * spans + span], values + row * stride + span * kSpan,
                         panel + span * kSpan * Strip::kWidth);
    }
    strip.write(products + i * Strip::kWidth);
  }
}

RAINBOWX_INLINE inline Rows forward(const Layer& layer, const Shard::Fields& fields,
                                    const Rows& input) {
  const Index padded = layer.padded;
  Rows output{fields.count, layer.out, padded, borrow<float>(fields.count * padded), nullptr};
  const auto scratch = borrow<float>(kRunFields * kSpan);
  float *const sums = output.values.get(), *const products = scratch.get();
  const float* const bias = &layer.panels[layer.depth() * padded];
  const auto add_tap = [&](Range run, const TapSources& sources, Index tap,
                           Index filter) RAINBOWX_INLINE {
    with_strip(padded - filter, [&](auto strip) RAINBOWX_INLINE {
      const float* panel = &layer.panels[filter * layer.depth() + tap * layer.in * strip.kWidth];
      multiply_sources<decltype(strip)>(sources, input, panel, products);
      for (Index i = 0; i < run.size(); ++i) {
        float* field_sums = sums + (run.begin + i) * padded + filter;
        strip.read(products + sources.of_field[i] * strip.kWidth);
        strip.add(tap ? field_sums : bias + filter);
        strip.write(field_sums);
      }
    });
  };
  for_each_tap(layer, fields, input, add_tap);
  return output;
}

RAINBOWX_INLINE inline void add_row(const float* from, Index stride, float* to) {
  for (Index i = 0; i < stride; i += kLanes) store(to + i, load(to + i) + load(from + i));
}

// Returns a layer's weights for the backward pass, as [taps, strips of the inputs, filters, strip].
RAINBOWX_INLINE inline Buffer<float> transposed_panels(const Layer& layer) {
  const Index stride = layer.in_padded();
  auto panels = borrow<float>(layer.taps * stride * layer.padded);
  if (layer.in != stride) std::fill_n(panels.get(), layer.taps * stride * layer.padded, 0.0f);
  for (Index tap = 0; tap < layer.taps; ++tap) {
    for (Index filter = 0; filter < layer.padded; filter += kSpan) {
      const Index filters = strip_width(layer.padded - filter);
      for (Index first = 0; first < layer.in; first += kSpan) {
        const Index width = strip_width(layer.in - first);
        float* to = &panels[(tap * stride + first) * layer.padded + filter * width];
        transpose(&layer.panels[filter * layer.depth() + (tap * layer.in + first) * filters],
                  filters, std::min(kSpan, layer.in - first), filters,
                  [=](Index row, Index k, const Vec& piece)
                      RAINBOWX_INLINE { store(to + row * width + k, piece); });
      }
    }
  }
  return panels;
}

// The gradient with respect to the products that `multiply_sources` writes.
struct ProductGradient {
  const TapSources& sources;
  Index filters;  // The width of the strip.
  float* values;  // [sources, filters]

  // A product's gradient is the sum of grad_output [fields, stride] over the fields that use it.
  RAINBOWX_INLINE void sum_over_fields(const float* grad_output, Index fields, Index stride) const {
    float* const sums = values;
    std::fill_n(sums, sources.count * filters, 0.0f);
    with_strip(filters, [&](auto strip) RAINBOWX_INLINE {
      for (Index i = 0; i < fields; ++i) {
        strip.read(grad_output + i * stride);
        strip.add_to(sums + sources.of_field[i] * strip.kWidth);
      }
    });
  }
};

// Copies one strip of some input rows, from column `first` on, to `panel` [rows, strip]. Returns
// the rows that are not all zero.
template <typename Strip>
RAINBOWX_INLINE inline Mask gather_panel(const Rows& input, std::span<const std::int32_t> rows,
                                         Index first, bool rectifies, float* panel) {
  const Index padding_row = input.count, spans = input.spans(), stride = input.stride;
  const float* const inputs = &input.values[first];
  const Mask* const masks = &input.masks[first / kSpan];
  Mask nonzero_rows = 0;
  for (Index i = 0; i < std::ssize(rows); ++i) {
    const Index row = rows[i];
    if (row == padding_row) continue;
    nonzero_rows |= Mask{masks[row * spans] != 0} << i;
    Strip::each([&](Index v) RAINBOWX_INLINE {
      const Vec values = load(inputs + row * stride + v * kLanes);
      store(panel + i * Strip::kWidth + v * kLanes,
            rectifies ? (values < 0 ? Vec{} : values) : values);
    });
  }
  return nonzero_rows;
}

// Adds gradientᵀ · input to `grad_weight` [filters, input.stride].
RAINBOWX_INLINE inline void add_weight_gradient(ProductGradient gradient, const Rows& input,
                                                bool rectifies, float* grad_weight) {
  const Index filters = gradient.filters, stride = input.stride;
  for (Index top = 0; top < gradient.sources.count; top += kSpan) {
    const Index count = std::min(kSpan, gradient.sources.count - top);
    const std::span rows(gradient.sources.rows + top, count);
    const TransposedBlock block(gradient.values + top * filters, filters, count, filters);
    for (Index first = 0; first < stride; first += kSpan) {
      with_strip(stride - first, [&]<typename Strip>(Strip) RAINBOWX_INLINE {
        alignas(64) float panel[kSpan * Strip::kWidth];
        const Mask nonzero_rows = gather_panel<Strip>(input, rows, first, rectifies, panel);
        block.add_product<Strip>(panel, nonzero_rows, grad_weight + first, stride);
      });
    }
  }
}

// Adds gradient · panel to one strip of `grad_input`, which is laid out like `input`.
template <typename Strip>
RAINBOWX_INLINE inline void add_input_gradient(ProductGradient gradient, const Rows& input,
                                               const float* panel, float* grad_input) {
  const Index padding_row = input.count, stride = input.stride;
  for (Index i = 0; i < gradient.sources.count; ++i) {
    const Index row = gradient.sources.rows[i];
    if (row == padding_row) continue;
    const float* values = gradient.values + i * gradient.filters;
    Strip strip;
    strip.add_products(nonzeros(values, gradient.filters), values, panel);
    strip.add_to(grad_input + row * stride);
  }
}

// Adds to `grad_filters`, which holds the weights' gradient [taps, padded, in_padded] and then the
// biases' [padded]. Given the `transposed` panels, it also adds to `grad_input`. The products skip
// the zeros of grad_output, because ReLU leaves as many zeros there as in the activations.
RAINBOWX_INLINE inline void backward_layer(const Layer& layer, const Shard::Fields& fields,
                                           const Rows& input, bool rectifies,
                                           const float* grad_output, const float* transposed,
                                           float* grad_filters, float* grad_input) {
  const Index padded = layer.padded, stride = layer.in_padded();
  const auto scratch = borrow<float>(kRunFields * kSpan);
  const auto add_tap = [&](Range run, const TapSources& sources, Index tap,
                           Index filter) RAINBOWX_INLINE {
    const ProductGradient gradient{sources, strip_width(padded - filter), scratch.get()};
    gradient.sum_over_fields(grad_output + run.begin * padded + filter, run.size(), padded);
    add_weight_gradient(gradient, input, rectifies,
                        grad_filters + (tap * padded + filter) * stride);
    for (Index first = 0; transposed && first < stride; first += kSpan) {
      with_strip(stride - first, [&]<typename Strip>(Strip) RAINBOWX_INLINE {
        const float* panel = transposed + (tap * stride + first) * padded + filter * Strip::kWidth;
        add_input_gradient<Strip>(gradient, input, panel, grad_input + first);
      });
    }
  };
  for_each_tap(layer, fields, input, add_tap);
  float* const grad_bias = grad_filters + layer.taps * padded * stride;
  for (Index field = 0; field < fields.count; ++field) {
    add_row(grad_output + field * padded, padded, grad_bias);
  }
}

}  // namespace rainbowx::kernels
