#include "sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace rainbowx {
namespace {

// An error of zero must leave its transition drawable.
constexpr double kMinError = 1e-8;

}  // namespace

Sampler::Sampler(const ReplaySettings& settings)
    : alpha_(settings.alpha),
      member_probability_(settings.member_probability),
      random_state_(settings.seed) {
  while (std::ssize(members_) < settings.members) members_.push_back({SumTree(settings.capacity)});
}

// SplitMix64 (Steele, Lea and Flood, 2014). Unlike the standard distributions, it gives the same
// numbers with every library.
double Sampler::uniform() {
  std::uint64_t bits = random_state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return ((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

void Sampler::Member::set(std::int64_t slot, double priority) {
  if (tree[slot] == priority) return;
  sampleable += (priority > 0) - (tree[slot] > 0);
  tree.set({&slot, 1}, {&priority, 1});
}

void Sampler::admit(std::int64_t slot) {
  bool taken = false;
  for (std::size_t remaining = members_.size(); Member& member : members_) {
    // Until some member has taken the slot, the chance is conditioned on at least one remaining
    // member taking it. This gives the same distribution as redrawing an empty mask, with no loop.
    double chance = member_probability_;
    if (!taken && chance < 1) {
      chance = remaining == 1 ? 1 : chance / -std::expm1(remaining * std::log1p(-chance));
    }
    if (chance >= 1 || uniform() < chance) {
      member.set(slot, member.max_priority);
      taken = true;
    }
    --remaining;
  }
}

void Sampler::remove(std::int64_t slot) {
  for (Member& member : members_) member.set(slot, 0);
}

void Sampler::draw(std::int64_t member, double beta, std::span<std::int64_t> slots,
                   std::span<float> weights) {
  const SumTree& tree = members_[member].tree;
  const double stratum = tree.total() / slots.size();
  std::vector<double> masses(slots.size());
  for (std::size_t i = 0; i < slots.size(); ++i) masses[i] = (i + uniform()) * stratum;
  tree.find(masses, slots);

  double min_priority = std::numeric_limits<double>::infinity();
  for (std::int64_t slot : slots) min_priority = std::min(min_priority, tree[slot]);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    weights[i] = std::pow(min_priority / tree[slots[i]], beta);
  }
}

void Sampler::update(std::int64_t index, std::span<std::int64_t> slots, std::span<double> errors) {
  if (alpha_ == 0) return;
  Member& member = members_[index];
  std::size_t count = 0;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (member.tree[slots[i]] == 0) continue;
    const double error = std::max(errors[i], kMinError);
    const double priority =
        std::min(alpha_ == 0.5 ? std::sqrt(error) : std::pow(error, alpha_), SumTree::kMaxValue);
    member.max_priority = std::max(member.max_priority, priority);
    slots[count] = slots[i];
    errors[count++] = priority;
  }
  member.tree.set(slots.first(count), errors.first(count));
}

std::size_t Sampler::nbytes(std::int64_t used_slots) const {
  // The levels above the leaves add one seventh to their size.
  return members_.size() * used_slots * sizeof(double) * 8 / 7;
}

template <typename PriorityOfSlot>
void Sampler::Member::fill(std::int64_t first_key, std::int64_t end_key,
                           PriorityOfSlot priority_of) {
  for (std::int64_t key = first_key; key < end_key; ++key) {
    const std::int64_t slot = key % tree.capacity();
    set(slot, priority_of(slot));
  }
}

void Sampler::save(SnapshotWriter& writer, std::int64_t first_key, std::int64_t end_key) const {
  writer.put(random_state_);
  for (const Member& member : members_) {
    writer.put(member.max_priority);
    for (std::int64_t key = first_key; key < end_key; ++key) {
      writer.put(member.tree[key % member.tree.capacity()]);
    }
  }
}

void Sampler::load(SnapshotReader& reader, std::int64_t first_key, std::int64_t end_key) {
  reader.get(random_state_);
  for (Member& member : members_) {
    reader.get(member.max_priority);
    reader.expect(member.max_priority >= 1 && member.max_priority <= SumTree::kMaxValue,
                  "a priority is out of range");
    member.fill(first_key, end_key, [&](std::int64_t) {
      const auto priority = reader.get<double>();
      reader.expect(priority >= 0 && priority <= member.max_priority, "a priority is out of range");
      return priority;
    });
  }
}

void Sampler::copy(const Sampler& other, std::int64_t first_key, std::int64_t end_key) {
  random_state_ = other.random_state_;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    const Member& source = other.members_[i];
    members_[i].max_priority = source.max_priority;
    members_[i].fill(first_key, end_key, [&](std::int64_t slot) { return source.tree[slot]; });
  }
}

}  // namespace rainbowx
