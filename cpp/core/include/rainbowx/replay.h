#pragma once

#include <filesystem>
#include <memory>

#include "rainbowx/fork_safe_mutex.h"
#include "rainbowx/replay_types.h"
#include "rainbowx/snapshot_error.h"

namespace rainbowx {

class Sampler;
class TransitionStore;

// Prioritized n-step replay over many environments, with losslessly compressed frames.
//
// Transitions get the keys 0, 1, 2 and so on, and the newest `capacity` of them are held. One can
// be drawn once n_step steps from it are known, or its episode has ended.
//
// Any thread may call any method; calls take turns. Bad input throws std::invalid_argument and
// changes nothing. A forked process gets a working copy, even if another thread is in a call.
class Replay {
 public:
  explicit Replay(const ReplaySettings& settings);
  Replay(const Replay& other);
  Replay& operator=(const Replay&) = delete;
  ~Replay();

  // An obs that is not the environment's previous next_obs ends that episode as truncated.
  void add(const Steps& steps);

  // Stratified draws, as many as `out.key` has room for. A large batch is decoded by up to
  // `threads` threads, which last only for the call and never affect the result.
  void sample(const BatchView& out, double beta, std::int64_t member = 0, std::int64_t threads = 1);

  // Keys that have been overwritten, or that the member cannot draw, are skipped.
  void update_priorities(std::span<const std::int64_t> keys, std::span<const double> errors,
                         std::int64_t member = 0);
  // Each key's error^alpha, or 0 if it cannot be drawn.
  void priorities(std::span<const std::int64_t> keys, std::span<double> out,
                  std::int64_t member = 0) const;

  std::int64_t size() const;
  std::int64_t added() const;
  std::int64_t sampleable(std::int64_t member = 0) const;
  // Whether every action held is from 0 to `count` - 1.
  bool has_actions_below(std::int64_t count) const;
  std::size_t nbytes() const;
  // The part of `nbytes` that is set aside for frames to come: up to a page for each environment.
  std::size_t spare_bytes() const;
  const ReplaySettings& settings() const { return settings_; }

  // Both stream, and throw std::filesystem::filesystem_error if the system refuses. `save` is
  // atomic and durable. `load` throws SnapshotError for a damaged file. A `label` takes the place
  // of the settings' label in the file.
  void save(const std::filesystem::path& path) const { save(path, settings_.label); }
  void save(const std::filesystem::path& path, const std::string& label) const;
  static std::unique_ptr<Replay> load(const std::filesystem::path& path);

 private:
  void check(const Steps& steps) const;
  void check(const BatchView& out) const;
  void check_member(std::int64_t member) const;
  void check_key(std::int64_t key, std::size_t position) const;

  const ReplaySettings settings_;
  mutable ForkSafeMutex mutex_;
  std::unique_ptr<TransitionStore> store_;
  std::unique_ptr<Sampler> sampler_;
};

}  // namespace rainbowx
