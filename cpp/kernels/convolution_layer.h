#pragma once

#include <cstdlib>
#include <vector>

#include "patches.h"

// One convolution over distinct fields.
//
// A field's activation is a sum over its taps, each the product of one row below with that tap's
// weights. Fields that differ still share most of those products, so each is made once.
namespace rainbowx::kernels {

template <typename Float>
struct Filters {
  Index count;
  Float* weight;  // [count, kernel, kernel, channels below]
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

inline constexpr Index kRunFields = 512;  // Their sums and products stay in the second-level cache.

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
      // No branch: whether a row is new cannot be foreseen.
      rows[found] = row;
      of_field[i] = places_[row] = known + (known >> 31 & (found + 1));
      found -= known >> 31;
    }
    count = found;
  }

  Index count = 0;
  std::int32_t rows[kRunFields];
  std::int32_t of_field[kRunFields];  // A place in `rows`.

 private:
  Buffer<std::int32_t> places_;
};

// Calls visit(run of fields, sources, tap, first filter of a strip).
template <typename Visit>
RAINBOWX_INLINE inline void for_each_tap(const Layer& layer, const Shard::Fields& fields,
                                         const Rows& below, const Visit& visit) {
  TapSources sources(below.count + 1);
  const Index runs = ceil_div(fields.count, kRunFields);
  for (Index part = 0; part < runs; ++part) {
    const Range run = share(fields.count, part, runs);
    for (Index tap = 0; tap < layer.taps; ++tap) {
      sources.find(fields, layer.taps, tap, run);
      for (Index filter = 0; filter < layer.padded; filter += kSpan)
        visit(run, sources, tap, filter);
    }
  }
}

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
    turn(filters.weight + filter * depth, depth, std::min(kSpan, layer.out - filter), depth,
         [width, rows = layer.rows.data(), panel = &layer.panels[filter * depth]](
             Index k, Index top, const Vec& piece)
             RAINBOWX_INLINE { store(panel + rows[k] * width + top, piece); });
  }
  return layer;
}

// From the layout of `backward_layer` to that of the filters.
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

RAINBOWX_INLINE inline Rows forward(const Layer& layer, const Shard::Fields& fields,
                                    const Rows& below) {
  const Index padded = layer.padded, spans = below.spans(), stride = below.stride;
  Rows above{fields.count, layer.out, padded, borrow<float>(fields.count * padded), nullptr};
  const auto products = borrow<float>(kRunFields * kSpan);
  float *const sums = above.values.get(), *const product = products.get();
  const float *const bias = &layer.panels[layer.depth() * padded], *const inputs =
                                                                       below.values.get();
  const Mask* const masks = below.masks.get();
  for_each_tap(layer, fields, below,
               [&](Range run, const TapSources& sources, Index tap, Index filter) RAINBOWX_INLINE {
                 with_strip(padded - filter, [&](auto zeros) RAINBOWX_INLINE {
                   constexpr Index kWidth = decltype(zeros)::kWidth;
                   const float* const panel =
                       &layer.panels[filter * layer.depth() + tap * layer.in * kWidth];
                   for (Index i = 0; i < sources.count; ++i) {
                     const Index row = sources.rows[i];
                     auto strip = zeros;
                     for (Index span = 0; span < spans; ++span) {
                       strip.add_products(masks[row * spans + span],
                                          inputs + row * stride + span * kSpan,
                                          panel + span * kSpan * kWidth);
                     }
                     strip.write(product + i * kWidth);
                   }
                   for (Index i = 0; i < run.size(); ++i) {
                     float* own = sums + (run.begin + i) * padded + filter;
                     auto strip = zeros;
                     strip.read(product + sources.of_field[i] * kWidth);
                     strip.add(tap ? own : bias + filter);
                     strip.write(own);
                   }
                 });
               });
  return above;
}

RAINBOWX_INLINE inline void add_row(const float* from, Index stride, float* to) {
  for (Index i = 0; i < stride; i += kLanes) store(to + i, load(to + i) + load(from + i));
}

// A layer's filters for the backward pass, as [taps, strips of the inputs, filters, strip].
RAINBOWX_INLINE inline Buffer<float> panels_by_input(const Layer& layer) {
  const Index stride = layer.in_padded();
  auto panels = borrow<float>(layer.taps * stride * layer.padded);
  if (layer.in != stride) std::fill_n(panels.get(), layer.taps * stride * layer.padded, 0.0f);
  for (Index tap = 0; tap < layer.taps; ++tap) {
    for (Index filter = 0; filter < layer.padded; filter += kSpan) {
      const Index filters = strip_width(layer.padded - filter);
      for (Index first = 0; first < layer.in; first += kSpan) {
        const Index width = strip_width(layer.in - first);
        float* to = &panels[(tap * stride + first) * layer.padded + filter * width];
        turn(&layer.panels[filter * layer.depth() + (tap * layer.in + first) * filters], filters,
             std::min(kSpan, layer.in - first), filters,
             [=](Index own, Index k, const Vec& piece)
                 RAINBOWX_INLINE { store(to + own * width + k, piece); });
      }
    }
  }
  return panels;
}

// From the gradient of a layer's sums, adds to `sums` [taps, padded, in_padded] for its weights and
// [padded] for its biases and, given `by_input`, to the gradient of the rows below. It is the
// zeros of the gradient that are skipped, as ReLU leaves it as many as it does the activations.
RAINBOWX_INLINE inline void backward_layer(const Layer& layer, const Shard::Fields& fields,
                                           const Rows& below, bool rectifies, const float* gradient,
                                           const float* by_input, float* sums, float* deeper) {
  const Index padded = layer.padded, stride = layer.in_padded();
  const auto products = borrow<float>(kRunFields * kSpan);
  float* const product = products.get();
  for_each_tap(
      layer, fields, below,
      [&](Range run, const TapSources& sources, Index tap, Index filter) RAINBOWX_INLINE {
        const Index filters = strip_width(padded - filter);
        std::fill_n(product, sources.count * filters, 0.0f);
        with_strip(filters, [&](auto strip) RAINBOWX_INLINE {
          for (Index i = 0; i < run.size(); ++i) {
            strip.read(gradient + (run.begin + i) * padded + filter);
            strip.add_to(product + sources.of_field[i] * strip.kWidth);
          }
        });
        for (Index top = 0; top < sources.count; top += kSpan) {
          const Index count = std::min(kSpan, sources.count - top);
          add_turned_products(
              product + top * filters, filters, count, filters,
              sums + (tap * padded + filter) * stride, stride,
              [&](const auto& use) RAINBOWX_INLINE {
                for (Index first = 0; first < stride; first += kSpan) {
                  with_strip(stride - first, [&](auto strip) RAINBOWX_INLINE {
                    alignas(64) float panel[kSpan * strip.kWidth];
                    Mask live = 0;
                    for (Index i = 0; i < count; ++i) {
                      const Index row = sources.rows[top + i];
                      if (row == below.count) continue;
                      live |= Mask{below.masks[row * below.spans() + first / kSpan] != 0} << i;
                      strip.each([&](Index v) RAINBOWX_INLINE {
                        const Vec values = load(&below.values[row * stride + first + v * kLanes]);
                        store(panel + i * strip.kWidth + v * kLanes,
                              rectifies ? (values < 0 ? Vec{} : values) : values);
                      });
                    }
                    use(strip, first, panel, live);
                  });
                }
              });
        }
        for (Index first = 0; by_input && first < stride; first += kSpan) {
          with_strip(stride - first, [&](auto zeros) RAINBOWX_INLINE {
            const float* panel = by_input + (tap * stride + first) * padded + filter * zeros.kWidth;
            for (Index i = 0; i < sources.count; ++i) {
              if (sources.rows[i] == below.count) continue;
              auto strip = zeros;
              strip.add_products(nonzeros(product + i * filters, filters), product + i * filters,
                                 panel);
              strip.add_to(deeper + sources.rows[i] * stride + first);
            }
          });
        }
      });
  float* const bias = sums + layer.taps * padded * stride;
  for (const float* row = gradient; row < gradient + fields.count * padded; row += padded) {
    add_row(row, padded, bias);
  }
}

}  // namespace rainbowx::kernels
