#include "adam.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "tasks.h"

namespace rainbowx::kernels {
namespace {

constexpr Index kPieceSize = 1 << 13;

// The moments of a dead unit decay towards denormal numbers, which many processors are slow at.
constexpr float kNegligible = 1e-36f;

RAINBOWX_INLINE inline double sum_of_squares(const float* values, Index size) {
  constexpr Index kChains = 4;
  Vec sums[kChains] = {};
  Index i = 0;
  for (; i + kChains * kLanes <= size; i += kChains * kLanes) {
    for (Index chain = 0; chain < kChains; ++chain) {
      const Vec value = load(values + i + chain * kLanes);
      sums[chain] += value * value;
    }
  }
  double total = 0;
  for (; i < size; ++i) total += values[i] * values[i];
  const Vec lanes = sums[0] + sums[1] + sums[2] + sums[3];
  for (Index lane = 0; lane < kLanes; ++lane) total += lanes[lane];
  return total;
}

RAINBOWX_INLINE inline bool all_zero(const float* values, Index count) {
  for (Index i = 0; i < count; i += kSpan) {
    if (nonzeros(values + i, count - i)) return false;
  }
  return true;
}

// The step of one tensor, whose gradient is clipped by `norm`.
class Step {
 public:
  Step(const AdamSettings& settings, double step, double norm)
      : scale_(std::min(settings.clip / (norm + 1e-6), 1.0)),
        gain1_(1 - settings.beta1),
        beta2_(settings.beta2),
        gain2_(1 - settings.beta2),
        size_(settings.learning_rate / (1 - std::pow(settings.beta1, step))),
        unbias_(1 / std::sqrt(1 - std::pow(settings.beta2, step))),
        eps_(settings.eps) {}

  RAINBOWX_INLINE void take(AdamState state, Index offset, const float* gradients,
                            Index count) const {
    const Step own = *this;  // Which the stores below cannot reach.
    // The weights of an input that has long been zero stay where they are, and need not be read.
    if (all_zero(gradients, count) && all_zero(state.first + offset, count)) {
      if (all_zero(state.second + offset, count)) return;
      for (float& second : std::span(state.second + offset, count)) {
        second = own.beta2_ * second < kNegligible ? 0 : own.beta2_ * second;
      }
      return;
    }
    for (Index i = offset; i < offset + count; ++i) {
      const float gradient = gradients[i - offset] * own.scale_;
      const float first = state.first[i] + own.gain1_ * (gradient - state.first[i]);
      const float second = own.beta2_ * state.second[i] + own.gain2_ * gradient * gradient;
      state.first[i] = std::abs(first) < kNegligible ? 0 : first;
      state.second[i] = second < kNegligible ? 0 : second;
      state.parameter[i] -= own.size_ * (first / (std::sqrt(second) * own.unbias_ + own.eps_));
    }
  }

 private:
  float scale_, gain1_, beta2_, gain2_, size_, unbias_, eps_;
};

// Calls visit(owner, piece) for each of the count(owner) pieces of each owner. Every thread takes a
// share of each, as pieces of different owners differ in cost.
template <typename Count, typename Visit>
void for_each_piece(int threads, Index owners, const Count& count, const Visit& visit) {
  for_each_task(threads, threads, [&](Index thread) RAINBOWX_INLINE {
    for (Index owner = 0; owner < owners; ++owner) {
      const Range own = share(count(owner), (thread + owner) % threads, threads);
      for (Index piece = own.begin; piece < own.end; ++piece) visit(owner, piece);
    }
  });
}

}  // namespace

double adam_step(int threads, std::span<const AdamTensor> tensors,
                 std::span<const AdamLayer> layers, const AdamSettings& settings) {
  // The owners of norms are the tensors, and then each layer's means and sigmas.
  const Index plain = std::ssize(tensors), owners = plain + 2 * std::ssize(layers);
  const auto size_of = [&](Index owner, Index piece) {
    return std::min(kPieceSize, tensors[owner].size - piece * kPieceSize);
  };
  std::vector<std::vector<double>> parts;
  Index total_size = 0;
  for (const AdamTensor& tensor : tensors) {
    parts.emplace_back(ceil_div(tensor.size, kPieceSize));
    total_size += tensor.size;
  }
  for (const AdamLayer& own : layers) {
    const LinearInputs& layer = own.gradient.layer;
    parts.emplace_back(layer.members);
    parts.emplace_back(layer.noise ? layer.members : 0);
    total_size += layer.members * layer.in * layer.out;
  }
  threads = threads_for(threads, total_size * kLanes);
  for_each_piece(
      threads, owners, [&](Index owner) { return std::ssize(parts[owner]); },
      [&](Index owner, Index piece) RAINBOWX_INLINE {
        parts[owner][piece] =
            owner < plain
                ? sum_of_squares(tensors[owner].gradient + piece * kPieceSize,
                                 size_of(owner, piece))
                : layers[(owner - plain) / 2].gradient.squares(piece, (owner - plain) % 2);
      });
  std::vector<double> squares;
  for (const auto& own : parts) squares.push_back(std::accumulate(own.begin(), own.end(), 0.0));
  const double norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
  std::vector<Step> steps;
  const auto add_step = [&](const AdamState& state) {
    const double clipped_norm = settings.clip_each_tensor ? std::sqrt(squares[steps.size()]) : norm;
    steps.emplace_back(settings, state.step, clipped_norm);
  };
  for (const AdamTensor& tensor : tensors) add_step(tensor.state);
  for (const AdamLayer& layer : layers) {
    add_step(layer.mean);
    add_step(layer.sigma);
  }

  for_each_piece(
      threads, plain + std::ssize(layers),
      [&](Index owner) {
        return owner < plain ? std::ssize(parts[owner]) : layers[owner - plain].gradient.blocks();
      },
      [&](Index owner, Index piece) RAINBOWX_INLINE {
        if (owner < plain) {
          const Index offset = piece * kPieceSize;
          const AdamTensor& tensor = tensors[owner];
          return steps[owner].take(tensor.state, offset, tensor.gradient + offset,
                                   size_of(owner, piece));
        }
        const AdamLayer& layer = layers[owner - plain];
        layer.gradient.for_each_row(
            piece, [&](bool sigma, Index offset, const float* values) RAINBOWX_INLINE {
              steps[2 * owner - plain + sigma].take(sigma ? layer.sigma : layer.mean, offset,
                                                    values, layer.gradient.layer.out);
            });
      });
  return norm;
}

}  // namespace rainbowx::kernels
