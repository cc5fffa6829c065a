#include "adam.h"

#include <cmath>
#include <numeric>
#include <vector>

namespace rainbowx::kernels {
namespace {

constexpr Index kPieceSize = 1 << 13;

// The moments of a dead unit decay towards denormal numbers, which many processors are slow at.
constexpr float kNegligible = 1e-36f;

struct Piece {
  std::size_t tensor;
  Index begin, size;
  double squares = 0;
};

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

}  // namespace

double adam_step(int threads, std::span<const AdamTensor> tensors, const AdamSettings& settings) {
  std::vector<Piece> pieces;
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    for (Index begin = 0; begin < tensors[tensor].size; begin += kPieceSize) {
      pieces.push_back({tensor, begin, std::min(kPieceSize, tensors[tensor].size - begin)});
    }
  }
  for_each_task(threads, std::ssize(pieces), [&](Index index) RAINBOWX_INLINE {
    Piece& piece = pieces[index];
    piece.squares = sum_of_squares(tensors[piece.tensor].gradient + piece.begin, piece.size);
  });
  std::vector<double> squares(tensors.size());
  for (const Piece& piece : pieces) squares[piece.tensor] += piece.squares;
  const double norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));

  const double step_size = settings.rate / (1 - std::pow(settings.beta1, settings.count));
  const double correction = 1 / std::sqrt(1 - std::pow(settings.beta2, settings.count));
  for_each_task(threads, std::ssize(pieces), [&](Index index) RAINBOWX_INLINE {
    const Piece piece = pieces[index];
    const AdamTensor tensor = tensors[piece.tensor];
    const double own_norm = settings.clip_each_tensor ? std::sqrt(squares[piece.tensor]) : norm;
    const float scale = std::min(settings.clip / (own_norm + 1e-6), 1.0);
    const float gain1 = 1 - settings.beta1, beta2 = settings.beta2, gain2 = 1 - settings.beta2;
    const float step = step_size, unbias = correction, eps = settings.eps;
    for (Index i = piece.begin; i < piece.begin + piece.size; ++i) {
      const float gradient = tensor.gradient[i] * scale;
      const float first = tensor.first[i] + gain1 * (gradient - tensor.first[i]);
      const float second = beta2 * tensor.second[i] + gain2 * gradient * gradient;
      tensor.first[i] = std::abs(first) < kNegligible ? 0 : first;
      tensor.second[i] = second < kNegligible ? 0 : second;
      tensor.parameter[i] -= step * (first / (std::sqrt(second) * unbias + eps));
    }
  });
  return norm;
}

}  // namespace rainbowx::kernels
