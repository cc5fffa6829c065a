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

// The update of one tensor, whose gradient is clipped as if its norm were `norm`.
class Update {
 public:
  Update(const AdamSettings& settings, const AdamState& state, double norm)
      : state_(state),
        clip_scale_(std::min(settings.clip / (norm + 1e-6), 1.0)),
        one_minus_beta1_(1 - settings.beta1),
        beta2_(settings.beta2),
        one_minus_beta2_(1 - settings.beta2),
        step_size_(settings.learning_rate / (1 - std::pow(settings.beta1, state.step))),
        sqrt_correction_(1 / std::sqrt(1 - std::pow(settings.beta2, state.step))),
        eps_(settings.eps) {}

  // Updates `count` elements from `offset` on.
  RAINBOWX_INLINE void apply(Index offset, const float* gradients, Index count) const {
    // The stores below cannot alias a local copy, so the compiler keeps it in registers.
    const Update local = *this;
    float* const parameters = state_.parameter + offset;
    float* const exp_avgs = state_.exp_avg + offset;
    float* const exp_avg_sqs = state_.exp_avg_sq + offset;
    // The weights of an input that has long been zero stay where they are, and need not be read.
    if (all_zero(gradients, count) && all_zero(exp_avgs, count)) {
      if (all_zero(exp_avg_sqs, count)) return;
      for (float& exp_avg_sq : std::span(exp_avg_sqs, count)) {
        exp_avg_sq = local.beta2_ * exp_avg_sq < kNegligible ? 0 : local.beta2_ * exp_avg_sq;
      }
      return;
    }
    for (Index i = 0; i < count; ++i) {
      const float gradient = gradients[i] * local.clip_scale_;
      const float exp_avg = exp_avgs[i] + local.one_minus_beta1_ * (gradient - exp_avgs[i]);
      const float exp_avg_sq =
          local.beta2_ * exp_avg_sqs[i] + local.one_minus_beta2_ * gradient * gradient;
      exp_avgs[i] = std::abs(exp_avg) < kNegligible ? 0 : exp_avg;
      exp_avg_sqs[i] = exp_avg_sq < kNegligible ? 0 : exp_avg_sq;
      const float denominator = std::sqrt(exp_avg_sq) * local.sqrt_correction_ + local.eps_;
      parameters[i] -= local.step_size_ * (exp_avg / denominator);
    }
  }

 private:
  AdamState state_;
  float clip_scale_, one_minus_beta1_, beta2_, one_minus_beta2_, step_size_, sqrt_correction_, eps_;
};

// Calls visit(item, piece) for each of the count(item) pieces of each item. Every thread takes a
// part of every item, because the pieces of different items differ in cost.
template <typename Count, typename Visit>
void for_each_piece(int threads, Index items, const Count& count, const Visit& visit) {
  for_each_task(threads, threads, [&](Index thread) RAINBOWX_INLINE {
    for (Index item = 0; item < items; ++item) {
      const Range pieces = part_of(count(item), (thread + item) % threads, threads);
      for (Index piece = pieces.begin; piece < pieces.end; ++piece) visit(item, piece);
    }
  });
}

Index piece_size(const AdamTensor& tensor, Index piece) {
  return std::min(kPieceSize, tensor.size - piece * kPieceSize);
}

// The squared norm of each gradient: first the tensors', then each layer's means' and sigmas'.
std::vector<double> squared_norms(int threads, std::span<const AdamTensor> tensors,
                                  std::span<const AdamLayer> layers) {
  const Index plain = std::ssize(tensors);
  // The pieces are summed in order afterwards, so the result does not depend on the threads.
  std::vector<std::vector<double>> pieces;
  for (const AdamTensor& tensor : tensors) pieces.emplace_back(ceil_div(tensor.size, kPieceSize));
  for (const AdamLayer& layer : layers) {
    const LinearInputs& inputs = layer.gradient.layer;
    pieces.emplace_back(inputs.members);
    pieces.emplace_back(inputs.noise ? inputs.members : 0);
  }
  const auto count = [&](Index item) { return std::ssize(pieces[item]); };
  for_each_piece(threads, std::ssize(pieces), count, [&](Index item, Index piece) RAINBOWX_INLINE {
    if (item < plain) {
      const AdamTensor& tensor = tensors[item];
      pieces[item][piece] =
          sum_of_squares(tensor.gradient + piece * kPieceSize, piece_size(tensor, piece));
    } else {
      const bool of_sigma = (item - plain) % 2;
      pieces[item][piece] = layers[(item - plain) / 2].gradient.squared_norm(piece, of_sigma);
    }
  });
  std::vector<double> squares;
  for (const auto& sums : pieces) squares.push_back(std::accumulate(sums.begin(), sums.end(), 0.0));
  return squares;
}

}  // namespace

double adam_step(int threads, std::span<const AdamTensor> tensors,
                 std::span<const AdamLayer> layers, const AdamSettings& settings) {
  Index total_size = 0;
  for (const AdamTensor& tensor : tensors) total_size += tensor.size;
  for (const AdamLayer& layer : layers) {
    const LinearInputs& inputs = layer.gradient.layer;
    total_size += inputs.members * inputs.in * inputs.out;
  }
  threads = threads_for(threads, total_size * kLanes);
  const std::vector<double> squares = squared_norms(threads, tensors, layers);
  const double norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));

  std::vector<Update> updates;  // In the order of `squares`.
  const auto add_update = [&](const AdamState& state) {
    const double tensor_norm = std::sqrt(squares[updates.size()]);
    updates.emplace_back(settings, state, settings.clip_each_tensor ? tensor_norm : norm);
  };
  for (const AdamTensor& tensor : tensors) add_update(tensor.state);
  for (const AdamLayer& layer : layers) {
    add_update(layer.mean);
    add_update(layer.sigma);
  }

  const Index plain = std::ssize(tensors), items = plain + std::ssize(layers);
  const auto count = [&](Index item) {
    return item < plain ? ceil_div(tensors[item].size, kPieceSize)
                        : layers[item - plain].gradient.blocks();
  };
  for_each_piece(threads, items, count, [&](Index item, Index piece) RAINBOWX_INLINE {
    if (item < plain) {
      const AdamTensor& tensor = tensors[item];
      const Index offset = piece * kPieceSize;
      return updates[item].apply(offset, tensor.gradient + offset, piece_size(tensor, piece));
    }
    const WeightGradient& gradient = layers[item - plain].gradient;
    const Update* const mean_and_sigma = &updates[plain + 2 * (item - plain)];
    gradient.for_each_row(piece, [&](bool sigma, Index offset, const float* row) RAINBOWX_INLINE {
      mean_and_sigma[sigma].apply(offset, row, gradient.layer.out);
    });
  });
  return norm;
}

}  // namespace rainbowx::kernels
