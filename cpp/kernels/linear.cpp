#include "linear.h"

#include <numeric>
#include <span>

#include "rainbowx/buffer.h"
#include "small_linear.h"
#include "sparse.h"
#include "tasks.h"

// The noisy weight matrix never exists whole. It is made a panel at a time, and only for the inputs
// that are nonzero in some row.
namespace rainbowx::kernels {
namespace {

constexpr Index kBandRows = 128;
// If a draw covers fewer rows than this, its noise is cheaper to apply to the activations than to
// the weights.
constexpr Index kLeastRunRows = 8;

// The indices of up to kSpan of a layer's inputs.
using Group = std::span<const std::int32_t>;

// The inputs in `spans`, in groups. With `only_nonzero`, those that are zero in every row are left
// out.
class LiveInputs {
 public:
  RAINBOWX_INLINE LiveInputs(const float* x, Index rows, Index in, Range spans, bool only_nonzero)
      : numbers_(borrow<std::int32_t>(spans.size() * kSpan)) {
    const auto masks = borrow<Mask>(spans.size());
    std::fill_n(masks.get(), spans.size(), only_nonzero ? 0 : ~Mask{0});
    for (Index row = 0; only_nonzero && row < rows; ++row) {
      for (Index span = spans.begin; span < spans.end; ++span) {
        Mask& mask = masks[span - spans.begin];
        if (~mask) mask |= nonzeros(x + row * in + span * kSpan, in - span * kSpan);
      }
    }
    for (Index span = spans.begin; span < spans.end; ++span) {
      for (Mask mask = masks[span - spans.begin] & first_bits(in - span * kSpan); mask;) {
        numbers_[count_++] = span * kSpan + pop_first(mask);
      }
    }
  }

  Index groups() const { return ceil_div(count_, kSpan); }

  // A group past the last is empty.
  Group group(Index index) const {
    const Index first = std::min(count_, index * kSpan);
    return {numbers_.get() + first, static_cast<std::size_t>(std::min(kSpan, count_ - first))};
  }

 private:
  Buffer<std::int32_t> numbers_;
  Index count_ = 0;
};

// One member's weights [in, out]: `mean`, plus `sigma` times the outer product of the noise.
struct Matrix {
  Index in, out;
  const float *mean, *sigma = nullptr, *noise = nullptr;

  // Writes the panel [group, strip] that starts at `column`.
  template <typename Strip>
  RAINBOWX_INLINE void fill(Strip out_noise, Group group, Index column, float* panel) const {
    const Index count = out - column;
    if (sigma) {
      Strip::each([&](Index v) RAINBOWX_INLINE {
        out_noise.parts[v] = load_first(noise + in + column + v * kLanes, count - v * kLanes);
      });
    }
    for (const Index k : group) {
      const Index at = k * out + column;
      const auto copy = [&](const auto& read) RAINBOWX_INLINE {
        if (!sigma) {
          return Strip::each(
              [&](Index v) RAINBOWX_INLINE { store(panel + v * kLanes, read(mean + at, v)); });
        }
        const float in_noise = noise[k];
        Strip::each([&](Index v) RAINBOWX_INLINE {
          store(panel + v * kLanes,
                read(mean + at, v) + read(sigma + at, v) * (out_noise.parts[v] * in_noise));
        });
      };
      // A strip may run into the next row: nothing uses its columns past `out`.
      if (at + Strip::kWidth <= in * out) {
        copy([](const float* from, Index v) RAINBOWX_INLINE { return load(from + v * kLanes); });
      } else {
        copy([&](const float* from, Index v)
                 RAINBOWX_INLINE { return load_first(from + v * kLanes, count - v * kLanes); });
      }
      panel += Strip::kWidth;
    }
  }
};

// Prefetches the next group's weights, a little with each row and strip of this group's work. The
// hardware's prefetcher cannot predict which rows of weights are live.
class Prefetcher {
 public:
  Prefetcher(const Matrix& matrix, Group group, Index rows)
      : matrix_(matrix), group_(group), strips_per_call_(ceil_div(std::ssize(group), rows)) {}

  RAINBOWX_INLINE void fetch() {
    for (Index strip = 0; strip < strips_per_call_; ++strip, at_ += kSpan) {
      if (at_ >= end_) {
        if (group_.empty()) return;
        at_ = group_[0] * matrix_.out, end_ = at_ + matrix_.out;
        group_ = group_.subspan(1);
      }
#pragma GCC unroll 4
      for (Index i = 0; i < kSpan; i += 16) {
        __builtin_prefetch(matrix_.mean + at_ + i, 0, 2);
        if (matrix_.sigma) __builtin_prefetch(matrix_.sigma + at_ + i, 0, 2);
      }
    }
  }

 private:
  const Matrix matrix_;
  Group group_;
  const Index strips_per_call_;
  Index at_ = 0, end_ = 0;
};

// Returns x · matrix over the live inputs, as [strips, rows, kSpan]. read(row, group, to) must copy
// the group's inputs from that row of x.
template <typename Read>
RAINBOWX_INLINE inline Buffer<float> multiply(Index rows, const LiveInputs& live,
                                              const Matrix matrix, const Read& read) {
  alignas(64) float panel[kSpan * kSpan], inputs[kBandRows * kSpan];
  Mask masks[kBandRows];
  auto result = borrow_zeros(round_up(matrix.out, kSpan) * rows);
  for (Index index = 0; index < live.groups(); ++index) {
    const Group group = live.group(index);
    for (Index row = 0; row < rows; ++row) read(row, group, inputs + row * kSpan);
    for (Index row = 0; row < rows; ++row)
      masks[row] = nonzeros(inputs + row * kSpan, std::ssize(group));
    Prefetcher prefetcher(matrix, live.group(index + 1), rows);
    for (Index column = 0; column < matrix.out; column += kSpan) {
      with_strip(matrix.out - column, [&](auto zeros) RAINBOWX_INLINE {
        matrix.fill(zeros, group, column, panel);
        float* const sums = &result[column * rows];
        for (Index row = 0; row < rows; ++row) {
          prefetcher.fetch();
          auto strip = zeros;
          strip.add_products(masks[row], inputs + row * kSpan, panel);
          strip.add_to(sums + row * kSpan);
        }
      });
    }
  }
  return result;
}

// Divides a layer's work into tasks. The rows are cut into bands, each within one member and one of
// its `runs` of noise. If that would leave threads idle, the inputs are cut into parts too.
struct Division {
  Division(int team, const LinearInputs& layer, Index runs)
      : layer(layer),
        threads(
            threads_for(team, layer.members * std::max(layer.rows, kLanes) * layer.in * layer.out)),
        bands(runs * ceil_div(layer.rows / runs, kBandRows)),
        spans(ceil_div(layer.in, kSpan)) {
    const Index all = layer.members * bands;
    parts = all >= 4 * threads ? 1 : std::min(spans, threads / std::gcd<Index>(all, threads));
  }

  // Calls task(member, rows, spans, part).
  template <typename Task>
  void for_each(const Task& task) const {
    for_each_task(threads, layer.members * bands * parts, [&](Index index) RAINBOWX_INLINE {
      task(index / parts / bands, part_of(layer.rows, index / parts % bands, bands),
           part_of(spans, index % parts, parts), index % parts);
    });
  }

  const LinearInputs& layer;
  const int threads;
  const Index bands, spans;
  Index parts;
};

Matrix matrix_of(const LinearInputs& layer, Noisy<const float> weight, Index member, Index row) {
  const Index at = member * layer.in * layer.out;
  return {layer.in, layer.out, weight.mean + at, weight.sigma ? weight.sigma + at : nullptr,
          layer.noise_of(member, row)};
}

}  // namespace

void linear_forward(int threads, const LinearInputs& layer, Noisy<const float> weight,
                    Noisy<const float> bias, float* y) {
  if (is_small(layer)) return small_linear_forward(threads, layer, weight.mean, bias.mean, y);
  const Index in = layer.in, out = layer.out, size = layer.members * layer.rows * out;
  const bool on_activations = layer.draws > 1 && layer.rows / layer.draws < kLeastRunRows;
  const Division division(threads, layer, on_activations ? 1 : layer.draws);
  const auto other_parts = borrow<float>((division.parts - 1) * size);
  division.for_each([&](Index member, Range rows, Range spans, Index part) RAINBOWX_INLINE {
    const Index top = member * layer.rows + rows.begin, count = rows.size();
    const float* x = layer.x + top * in;
    const LiveInputs live(x, count, in, spans, true);
    const Matrix matrix = matrix_of(layer, weight, member, rows.begin);
    // With the noise on the activations, pass 0 multiplies by the means and pass 1 by the sigmas.
    Buffer<float> sums[2];
    for (int pass = 0; pass <= on_activations; ++pass) {
      const Matrix without_noise{in, out, pass ? matrix.sigma : matrix.mean};
      const auto gather = [&](Index row, Group group, float* __restrict to) RAINBOWX_INLINE {
        const float* inputs = x + row * in;
        if (!pass) {
#pragma GCC unroll 4
          for (const Index k : group) *to++ = inputs[k];
          return;
        }
        const float* noise = layer.noise_of(member, rows.begin + row);
        for (const Index k : group) *to++ = inputs[k] * noise[k];
      };
      sums[pass] = multiply(count, live, on_activations ? without_noise : matrix, gather);
    }
    for (Index row = 0; row < count; ++row) {
      float* to = (part ? &other_parts[(part - 1) * size] : y) + (top + row) * out;
      const float* noise = layer.noise_of(member, rows.begin + row);
      for (Index first = 0; first < out; first += kSpan) {
        const Index end = std::min(out, first + kSpan), at = first * (count - 1) + row * kSpan;
        for (Index i = first; i < end; ++i) to[i] = sums[0][at + i];
        for (Index i = first; on_activations && i < end; ++i)
          to[i] += sums[1][at + i] * noise[in + i];
      }
      if (part) continue;
      for (Index i = 0; i < out; ++i) to[i] += bias.mean[member * out + i];
      for (Index i = 0; noise && i < out; ++i)
        to[i] += bias.sigma[member * out + i] * noise[in + i];
    }
  });
  run([&]() RAINBOWX_INLINE {
    for (Index part = 1; part < division.parts; ++part) {
      const float* more = &other_parts[(part - 1) * size];
      for (Index i = 0; i < size; ++i) y[i] += more[i];
    }
  });
}

void input_gradient(int threads, const LinearInputs& layer, Noisy<const float> weight,
                    const float* grad_output, bool only_nonzero, float* grad_input) {
  const Index in = layer.in, out = layer.out, out_spans = ceil_div(out, kSpan);
  const auto task = [&](Index member, Range rows, Range spans, Index) RAINBOWX_INLINE {
    const Index top = member * layer.rows + rows.begin, count = rows.size();
    const LiveInputs live(layer.x + top * in, count, in, spans, only_nonzero);
    const Matrix matrix = matrix_of(layer, weight, member, 0);
    const float* const band_grad_output = grad_output + top * out;
    float* const result = grad_input + top * in;
    const auto masks = borrow<Mask>(count * out_spans);
    for (Index row = 0; row < count; ++row) {
      float* to = result + row * in;
      std::fill(to + spans.begin * kSpan, to + std::min(in, spans.end * kSpan), 0.0f);
      for (Index span = 0; span < out_spans; ++span) {
        masks[span * count + row] =
            nonzeros(band_grad_output + row * out + span * kSpan, out - span * kSpan);
      }
    }
    alignas(64) float plain[kSpan * kSpan] = {}, panel[kSpan * kSpan], sums[kBandRows * kSpan];
    for (Index index = 0; index < live.groups(); ++index) {
      const Group group = live.group(index);
      Prefetcher prefetcher(matrix, live.group(index + 1), count);
      std::fill_n(sums, count * kSpan, 0.0f);
      for (Index column = 0; column < out; column += kSpan) {
        matrix.fill(Strip<8>{}, group, column, plain);
        transpose(plain, kSpan, kSpan, round_up(std::min(kSpan, out - column), kLanes),
                  [&](Index unit, Index k, const Vec& piece)
                      RAINBOWX_INLINE { store(panel + unit * kSpan + k, piece); });
        const Mask* row_masks = &masks[column / kSpan * count];
        for (Index row = 0; row < count; ++row) {
          prefetcher.fetch();
          if (!row_masks[row]) continue;
          Strip<8> strip;
          strip.add_products(row_masks[row], band_grad_output + row * out + column, panel);
          strip.add_to(sums + row * kSpan);
        }
      }
      for (Index row = 0; row < count; ++row) {
        const float* from = sums + row * kSpan;
#pragma GCC unroll 4
        for (const Index k : group) result[row * in + k] = *from++;
      }
    }
  };
  Division(threads, layer, 1).for_each(task);
}

}  // namespace rainbowx::kernels
