#include <rainbowx/replay.h>

#include <array>
#include <cstdio>

int main() {
  using State = std::array<float, 4>;
  rainbowx::Replay replay(
      {.capacity = 1000, .frame_bytes = sizeof(State), .history = 1, .n_step = 2, .gamma = 0.5});

  for (float step = 0; step < 10; ++step) {
    const State obs{step}, next_obs{step + 1};
    const std::array<std::int64_t, 1> action{1};
    const std::array<double, 1> reward{2};
    const std::array<std::uint8_t, 1> no{0};
    replay.add({.obs = std::as_bytes(std::span(obs)),
                .action = action,
                .reward = reward,
                .next_obs = std::as_bytes(std::span(next_obs)),
                .terminated = no,
                .truncated = no});
  }

  std::array<State, 3> obs, next_obs;
  std::array<std::int64_t, 3> action, key;
  std::array<float, 3> reward, discount, weight;
  replay.sample({std::as_writable_bytes(std::span(obs)), action, reward, discount,
                 std::as_writable_bytes(std::span(next_obs)), weight, key},
                /*beta=*/0.4);
  replay.update_priorities(key, std::array{0.1, 2.0, 0.7});

  std::printf("From %g to %g, the return is %g.\n", obs[0][0], next_obs[0][0], reward[0]);
  return next_obs[0][0] == obs[0][0] + 2 && reward[0] == 3 ? 0 : 1;
}
