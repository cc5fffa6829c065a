#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>

namespace rainbowx {

inline constexpr std::int64_t kMaxMembers = 256;

struct ReplaySettings {
  std::int64_t capacity = 0;  // Transitions, over all environments together.
  std::int64_t frame_bytes = 84 * 84;
  std::int64_t envs = 1;
  std::int64_t history = 4;  // Frames in a stack.
  std::int64_t n_step = 3;
  double gamma = 0.99;
  double alpha = 0.5;             // A priority is error^alpha, so 0 samples uniformly.
  std::int64_t members = 1;       // Independent sets of priorities over the same transitions.
  double member_probability = 1;  // The chance that a member may draw a given transition.
  std::uint64_t seed = 0;
  std::string label = "";  // A note from the caller, saved and loaded with the replay.
};

// One step of each of N environments, in row-major arrays.
struct Steps {
  std::span<const std::byte> obs;  // [N, history, frame_bytes]
  std::span<const std::int64_t> action;
  std::span<const double> reward;       // Held as float.
  std::span<const std::byte> next_obs;  // Like obs, or only the new frame: [N, frame_bytes].
  std::span<const std::uint8_t> terminated;
  std::span<const std::uint8_t> truncated;
  std::span<const std::int64_t> env_ids = {};  // May be empty if N is every environment.
};

// Where B samples are written. The last three fields are skipped if they are empty.
struct BatchView {
  std::span<std::byte> obs;  // [B, history, frame_bytes]
  std::span<std::int64_t> action;
  std::span<float> reward;        // The discounted sum over k steps: n_step, or up to the end.
  std::span<float> discount;      // gamma^k, or 0 after a termination.
  std::span<std::byte> next_obs;  // The stack k steps after obs.
  std::span<float> weight;        // Importance weights, divided by the batch's largest.
  std::span<std::int64_t> key;
  std::span<float> rewards = {};         // [B, n_step], zero past the episode's end.
  std::span<std::int64_t> horizon = {};  // k.
  std::span<std::byte> successor = {};   // The stack one step after obs.
};

// What a field holds for each sample.
enum class SampleShape { kScalar, kStack, kNSteps };

template <typename Element>
struct BatchField {
  const char* name;
  std::span<Element> BatchView::* values;  // Elements of std::byte stand for the frames' dtype.
  SampleShape shape;
  bool optional = false;
};

// The checks of a batch, its Python arrays and Replay.layout all come from this table. A new field
// needs a member of BatchView, a row here, and the line of TransitionStore::gather that fills it.
inline constexpr std::tuple kBatchFields{
    BatchField{"obs", &BatchView::obs, SampleShape::kStack},
    BatchField{"action", &BatchView::action, SampleShape::kScalar},
    BatchField{"reward", &BatchView::reward, SampleShape::kScalar},
    BatchField{"discount", &BatchView::discount, SampleShape::kScalar},
    BatchField{"next_obs", &BatchView::next_obs, SampleShape::kStack},
    BatchField{"weight", &BatchView::weight, SampleShape::kScalar},
    BatchField{"key", &BatchView::key, SampleShape::kScalar},
    BatchField{"rewards", &BatchView::rewards, SampleShape::kNSteps, /*optional=*/true},
    BatchField{"horizon", &BatchView::horizon, SampleShape::kScalar, /*optional=*/true},
    BatchField{"successor", &BatchView::successor, SampleShape::kStack, /*optional=*/true},
};

template <typename Visit>
void for_each_batch_field(Visit visit) {
  std::apply([&](const auto&... fields) { (visit(fields), ...); }, kBatchFields);
}

}  // namespace rainbowx
