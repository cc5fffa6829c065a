#include <numeric>
#include <random>

#include "rainbowx/sum_tree.h"
#include "replay_driver.h"

using namespace rainbowx;

namespace {

std::mt19937_64 generator;

std::int64_t below(std::int64_t limit) { return generator() % limit; }

void tree_agrees_with_a_cumulative_sum(std::int64_t capacity) {
  SumTree tree(capacity);
  std::vector<double> leaves(capacity), ends(capacity);
  for (int round = 0; round < 10; ++round) {
    std::vector<std::int64_t> indices(1 + below(150));
    std::vector<double> values(indices.size());
    for (std::size_t i = 0; i < indices.size(); ++i) {
      indices[i] = below(capacity);
      leaves[indices[i]] = values[i] = i + 1 == indices.size() ? 1 : below(3);
    }
    tree.set(indices, values);
    std::partial_sum(leaves.begin(), leaves.end(), ends.begin());
    CHECK(tree.total() == ends.back());
    for (double& mass : values) mass = below(2 * ends.back() + 3) / 2.0;
    tree.find(values, indices);
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const double mass = std::min(values[i], ends.back() - 0.5);
      CHECK(indices[i] == std::ranges::upper_bound(ends, mass) - ends.begin());
    }
  }
}

void replay_returns_what_was_added(std::int64_t frame_bytes) {
  const Script script{{.capacity = 20 + below(150),
                       .frame_bytes = frame_bytes,
                       .envs = 1 + below(4),
                       .history = 1 + below(4),
                       .n_step = 1 + below(5),
                       .members = 2,
                       .member_probability = 0.8}};
  auto replay = std::make_unique<Replay>(script.settings);
  std::vector<std::int64_t> steps(script.settings.envs);
  Batch batch(script.settings, 5), other = batch;
  for (int turn = 1; turn <= 900; ++turn) {
    // Environment 0 runs alone for a while, so that the others lose all that they hold.
    const std::int64_t env = turn / 300 == 1 ? 0 : below(steps.size());
    script.add(*replay, env, steps[env]++);
    if (turn % 7 || !replay->sampleable(1)) continue;
    if (turn % 20 == 0) replay->save("replay_test.replay");
    auto twin = turn % 20 == 0   ? Replay::load("replay_test.replay")
                : turn % 10 == 0 ? std::make_unique<Replay>(*replay)
                                 : nullptr;
    batch.draw(*replay, 1);
    batch.check(script);
    if (!twin) continue;
    replay = std::move(twin);
    other.draw(*replay, 1);
    CHECK(other == batch);
  }
}

void wrong_sizes_are_refused() {
  const Script script{{.capacity = 8, .frame_bytes = 16, .n_step = 1}};
  Replay replay(script.settings);
  script.add(replay, 0, 0);
  Batch short_stacks({.frame_bytes = 15, .n_step = 1}, 4);
  Batch long_rewards({.frame_bytes = 16, .n_step = 2}, 4);
  CHECK(throws<std::invalid_argument>([&] { short_stacks.draw(replay); }));
  CHECK(throws<std::invalid_argument>([&] { long_rewards.draw(replay); }));
  CHECK(throws<std::invalid_argument>([&] { Script{{.frame_bytes = 15}}.add(replay, 0, 1); }));
  CHECK(throws<std::invalid_argument>([&] { script.add(replay, 1, 1); }));
  CHECK(replay.size() == 1);
}

}  // namespace

int main() {
  for (int capacity : {1, 3, 8, 9, 64, 65, 513, 5000}) tree_agrees_with_a_cumulative_sum(capacity);
  for (int frame_bytes : {1, 7, 8, 33, 64, 255, 256, 1001, 7056, 70'001}) {
    replay_returns_what_was_added(frame_bytes);
  }
  wrong_sizes_are_refused();
}
