// One thread adds while others sample, update, copy and save. Meant for the thread sanitizer.

#include <atomic>
#include <thread>

#include "replay_driver.h"

using namespace rainbowx;

int main() {
  const Script script{{.capacity = 300, .frame_bytes = 7056, .envs = 2, .members = 2}};
  Replay replay(script.settings);
  std::int64_t step = 0;
  const auto add_step = [&] {
    for (int env : {0, 1}) script.add(replay, env, step);
    ++step;
  };
  while (step < 10) add_step();

  std::atomic<int> running = 3;
  const auto learn = [&](std::int64_t member, std::size_t size, int batches) {
    Batch batch(script.settings, size);
    while (batches--) {
      batch.draw(replay, member, 3);
      batch.check(script);
    }
    --running;
  };
  std::thread small_batches(learn, 0, 4, 200);
  std::thread large_batches(learn, 1, 220, 2);  // Large enough to be shared among threads.
  std::thread keeper([&] {
    for (int round = 0; round < 3; ++round) {
      replay.save("threads_test.replay");
      Batch batch(script.settings, 8);
      batch.draw(*Replay::load("threads_test.replay"));
      batch.check(script);
      CHECK(Replay(replay).size() <= replay.size() && replay.nbytes() > 0);
    }
    --running;
  });
  while (running || step < 400) add_step();
  for (std::thread* thread : {&small_batches, &large_batches, &keeper}) thread->join();
  CHECK(replay.added() == 2 * step);
}
