#pragma once

// Drives a replay with steps that can be told from their number alone, so that any sample can be
// checked without a second replay.

#include <algorithm>
#include <cstring>
#include <vector>

#include "check.h"
#include "rainbowx/replay.h"

using Bytes = std::vector<std::byte>;

// Odd environments end an episode every few steps, and their next starts from unrelated frames.
struct Script {
  rainbowx::ReplaySettings settings;

  bool is_last(std::int64_t env, std::int64_t step) const {
    return env % 2 && step % (env + 2) == env + 1;
  }

  // The stack before a step if `offset` is 0, or after it if 1.
  Bytes stack(std::int64_t env, std::int64_t step, int offset) const {
    const std::size_t size = settings.frame_bytes;
    const std::int64_t first = step + offset + (env % 2 ? step / (env + 2) * 50 : 0);
    Bytes frames(settings.history * size);
    for (std::int64_t age = 0; age < settings.history; ++age) {
      const std::int64_t number = first + age;
      std::memset(&frames[age * size], static_cast<int>(env * 40 + number / 7), size);
      frames[age * size + number * 131 % size] = static_cast<std::byte>(number);
    }
    return frames;
  }

  void add(rainbowx::Replay& replay, std::int64_t env, std::int64_t step) const {
    const std::int64_t action = step * settings.envs + env;
    const double reward = 1;
    const std::uint8_t last = is_last(env, step), no = 0;
    replay.add({stack(env, step, 0),
                {&action, 1},
                {&reward, 1},
                stack(env, step, 1),
                {&last, 1},
                {&no, 1},
                {&env, 1}});
  }
};

struct Batch {
  Batch(const rainbowx::ReplaySettings& settings, std::size_t size)
      : obs(size * settings.history * settings.frame_bytes),
        next_obs(obs),
        successor(obs),
        action(size),
        key(size),
        horizon(size),
        reward(size),
        discount(size),
        weight(size),
        rewards(size * settings.n_step) {}

  void draw(rainbowx::Replay& replay, std::int64_t member = 0, std::int64_t threads = 1) {
    replay.sample(
        {obs, action, reward, discount, next_obs, weight, key, rewards, horizon, successor}, 0.5,
        member, threads);
    replay.update_priorities(key, std::vector<double>(key.begin(), key.end()), member);
  }

  void check(const Script& script) const {
    for (std::size_t row = 0; row < key.size(); ++row) {
      const std::int64_t env = action[row] % script.settings.envs;
      const std::int64_t first = action[row] / script.settings.envs;
      std::int64_t last = first;
      while (last - first + 1 < script.settings.n_step && !script.is_last(env, last)) ++last;
      const auto holds = [row](const Bytes& stacks, const Bytes& stack) {
        return std::memcmp(&stacks[row * stack.size()], stack.data(), stack.size()) == 0;
      };
      CHECK(horizon[row] == last - first + 1);
      CHECK((discount[row] == 0) == script.is_last(env, last));
      CHECK(holds(obs, script.stack(env, first, 0)));
      CHECK(holds(successor, script.stack(env, first, 1)));
      CHECK(holds(next_obs, script.stack(env, last, 1)));
    }
  }

  bool operator==(const Batch&) const = default;

  Bytes obs, next_obs, successor;
  std::vector<std::int64_t> action, key, horizon;
  std::vector<float> reward, discount, weight, rewards;
};
