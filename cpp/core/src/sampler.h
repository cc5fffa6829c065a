#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "rainbowx/replay_types.h"
#include "rainbowx/sum_tree.h"
#include "snapshot.h"

namespace rainbowx {

// Proportional prioritized sampling (Schaul et al., 2016) over the slots of the ring. A slot that
// must not be drawn has priority zero, so no draw is ever rejected. Callers check the arguments.
class Sampler {
 public:
  explicit Sampler(const ReplaySettings& settings);

  // Gives the slot the largest priority so far, for each member that the bootstrap mask picks.
  void admit(std::int64_t slot);
  void remove(std::int64_t slot);
  void draw(std::int64_t member, double beta, std::span<std::int64_t> slots,
            std::span<float> weights);
  // Slots of priority zero keep it. Both arrays are used as scratch space.
  void update(std::int64_t member, std::span<std::int64_t> slots, std::span<double> errors);

  double priority(std::int64_t member, std::int64_t slot) const {
    return members_[member].tree[slot];
  }
  std::int64_t sampleable(std::int64_t member) const { return members_[member].sampleable; }
  std::size_t nbytes(std::int64_t used_slots) const;

  // These three cover the slots of the keys from `first_key` up to `end_key`. The last two fill
  // a new sampler.
  void save(SnapshotWriter& writer, std::int64_t first_key, std::int64_t end_key) const;
  void load(SnapshotReader& reader, std::int64_t first_key, std::int64_t end_key);
  void copy(const Sampler& other, std::int64_t first_key, std::int64_t end_key);

 private:
  struct Member {
    SumTree tree;
    double max_priority = 1;
    std::int64_t sampleable = 0;

    void set(std::int64_t slot, double priority);
    template <typename PriorityOfSlot>
    void fill(std::int64_t first_key, std::int64_t end_key, PriorityOfSlot priority_of);
  };

  double uniform();

  double alpha_, member_probability_;
  std::uint64_t random_state_;
  std::vector<Member> members_;
};

}  // namespace rainbowx
