#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "frame_stream.h"
#include "rainbowx/replay_types.h"
#include "rainbowx/zeroed_memory.h"
#include "snapshot.h"

namespace rainbowx {

enum class EpisodeEnd : std::uint8_t { kNone, kTruncated, kTerminated };

// The newest transitions of all environments, and the stacks and returns built from them. The
// transition with a given key sits in slot key % capacity of one ring, which points into its
// environment's track. Environments may therefore run at any pace. Callers check the arguments.
class TransitionStore {
 public:
  struct Step {
    const std::byte* obs;
    std::int64_t action;
    float reward;
    std::span<const std::byte> next_obs;  // A stack, or its newest frame.
    EpisodeEnd end;
  };

  // `settings` must outlive the store.
  explicit TransitionStore(const ReplaySettings& settings);
  TransitionStore(const TransitionStore&) = delete;

  // Needs a free slot. Returns the slots whose n-step return has become known, in a list that is
  // valid until the next call.
  std::span<const std::int64_t> add(std::int64_t env, const Step& step);
  // Returns the slot that has become free.
  std::int64_t evict_oldest();
  // Fills all of `out` but the weights.
  void gather(std::span<const std::int64_t> slots, const BatchView& out,
              std::int64_t threads) const;

  std::int64_t first_key() const { return first_key_; }
  std::int64_t end_key() const { return end_key_; }
  std::int64_t size() const { return end_key_ - first_key_; }
  bool has_actions_below(std::int64_t count) const;
  std::size_t nbytes() const;
  std::size_t spare_bytes() const;

  void save(SnapshotWriter& writer) const;
  // These two fill a new store.
  void load(SnapshotReader& reader);
  void copy(const TransitionStore& other);

 private:
  struct Transition {
    std::int64_t key, action;
    std::int64_t frame;  // The number of obs's oldest frame in the track's stream.
    float reward;
    std::uint16_t shift;  // How many frames later next_obs starts: 1, or history if it shares none.
    EpisodeEnd end;
  };

  struct Track {
    Track(FrameCodec& codec, FrameArena& arena) : frames(codec, arena) {}

    FrameStream frames;
    std::deque<Transition> transitions;
    std::uint32_t evicted = 0;  // Wraps around, like Place::number.
    std::int64_t waiting = 0;   // How many of the newest transitions have no known return yet.
  };

  struct Place {
    std::uint32_t env;
    std::uint32_t number;  // Counts the track's transitions, evicted ones included.
  };

  Place& place_of(std::int64_t slot) const { return ring_.data<Place>()[slot]; }
  std::int64_t slot_of(std::int64_t key) const { return key % settings_.capacity; }
  // Moves waiting transitions to `ready_`, oldest first, until only `keep` still wait. The track's
  // last `skip` transitions have not yet been counted as waiting.
  void release(Track& track, std::int64_t keep, std::int64_t skip);
  void load_track(SnapshotReader& reader, Track& track);
  // Derives the ring and each track's `waiting` from the transitions.
  void rebuild_ring();

  const ReplaySettings& settings_;
  FrameCodec codec_;
  FrameArena arena_;
  std::deque<Track> tracks_;
  ZeroedMemory ring_;
  std::int64_t first_key_ = 0, end_key_ = 0;
  std::vector<std::int64_t> ready_;
};

}  // namespace rainbowx
