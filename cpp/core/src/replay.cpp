#include "rainbowx/replay.h"

#include <cmath>
#include <functional>
#include <limits>
#include <string_view>
#include <vector>

#include "require.h"
#include "sampler.h"
#include "snapshot.h"
#include "transition_store.h"

namespace rainbowx {
namespace {

constexpr std::int64_t kMaxLabelBytes = 4096;

const ReplaySettings& checked(const ReplaySettings& settings) {
  require_range("capacity", settings.capacity, 1, SumTree::kMaxCapacity);
  require_range("the size of a frame in bytes", settings.frame_bytes, 1, 1 << 26);
  require_range("envs", settings.envs, 1, 1 << 16);
  require_range("history", settings.history, 1, 1024);
  require_range("n_step", settings.n_step, 1, 10'000);
  require_range("gamma", settings.gamma, 0, 1);
  require_range("alpha", settings.alpha, 0, 10);
  require_range("members", settings.members, 1, kMaxMembers);
  require(settings.member_probability > 0 && settings.member_probability <= 1,
          "member_probability is ", settings.member_probability, "; expected above 0, up to 1");
  require_range("the label's length", settings.label.size(), 0, kMaxLabelBytes);
  require(settings.capacity >= settings.envs * settings.n_step, "capacity is ", settings.capacity,
          "; expected at least envs * n_step = ", settings.envs * settings.n_step,
          ", since it is the total over all environments");
  return settings;
}

// Applies `visit` to the numeric settings in the order of the file.
void visit_numbers(auto& s, auto visit) {
  visit(s.capacity, s.frame_bytes, s.envs, s.history, s.n_step, s.gamma, s.alpha, s.members,
        s.member_probability, s.seed);
}

ReplaySettings read_settings(SnapshotReader& reader) {
  ReplaySettings settings;
  visit_numbers(settings, [&](auto&... numbers) { reader.get(numbers...); });
  const std::int64_t label_bytes = reader.get_count();
  reader.expect(label_bytes <= kMaxLabelBytes, "its label is too long");
  settings.label.resize(label_bytes);
  reader.read(std::as_writable_bytes(std::span(settings.label)));
  try {
    return checked(settings);
  } catch (const std::invalid_argument& error) {
    reader.reject(error.what());
  }
}

std::size_t elements_per_sample(SampleShape shape, const ReplaySettings& settings) {
  if (shape == SampleShape::kStack) return settings.history * settings.frame_bytes;
  return shape == SampleShape::kNSteps ? settings.n_step : 1;
}

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  return !a.empty() && !b.empty() && std::less()(a.data(), b.data() + b.size()) &&
         std::less()(b.data(), a.data() + a.size());
}

EpisodeEnd episode_end(bool terminated, bool truncated) {
  if (terminated) return EpisodeEnd::kTerminated;
  return truncated ? EpisodeEnd::kTruncated : EpisodeEnd::kNone;
}

}  // namespace

Replay::Replay(const ReplaySettings& settings)
    : settings_(checked(settings)),
      store_(std::make_unique<TransitionStore>(settings_)),
      sampler_(std::make_unique<Sampler>(settings_)) {}

Replay::Replay(const Replay& other) : Replay(other.settings_) {
  const std::lock_guard lock(other.mutex_);
  store_->copy(*other.store_);
  sampler_->copy(*other.sampler_, store_->first_key(), store_->end_key());
}

Replay::~Replay() = default;

void Replay::check(const Steps& steps) const {
  const std::size_t count = steps.action.size();
  require_size("obs", steps.obs.size(), count * settings_.history * settings_.frame_bytes);
  if (steps.next_obs.size() != count * settings_.frame_bytes) {
    require_size("next_obs", steps.next_obs.size(), steps.obs.size());
  }
  require_size("reward", steps.reward.size(), count);
  require_size("terminated", steps.terminated.size(), count);
  require_size("truncated", steps.truncated.size(), count);
  for (std::size_t i = 0; i < count; ++i) {
    require(std::abs(steps.reward[i]) <= std::numeric_limits<float>::max(), "reward[", i, "] is ",
            steps.reward[i], "; expected a finite number that fits float32");
  }
  if (steps.env_ids.empty()) {
    if (count > 0) require_size("action", count, settings_.envs);
    return;
  }
  require_size("env_ids", steps.env_ids.size(), count);
  std::vector<bool> seen(settings_.envs);
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t env = steps.env_ids[i];
    require(env >= 0 && env < settings_.envs, "env_ids[", i, "] is ", env, "; expected 0 to ",
            settings_.envs - 1);
    require(!seen[env], "env_ids[", i, "] repeats ", env, "; expected each environment once");
    seen[env] = true;
  }
}

void Replay::check(const BatchView& out) const {
  const std::size_t batch = out.key.size();
  require(batch > 0, "batch_size is 0; expected 1 or more");
  for_each_batch_field([&](const auto& field) {
    const std::size_t size = (out.*field.values).size();
    const std::size_t expected = batch * elements_per_sample(field.shape, settings_);
    require(size == expected || (field.optional && size == 0), "out.", field.name, " has size ",
            size, "; expected ", expected);
    for_each_batch_field([&](const auto& other) {
      require(!overlap(std::as_bytes(out.*field.values), std::as_bytes(out.*other.values)) ||
                  std::string_view(field.name) == other.name,
              "out.", field.name, " and out.", other.name, " overlap; expected separate arrays");
    });
  });
}

void Replay::check_member(std::int64_t member) const {
  require_range("member", member, 0, settings_.members - 1);
}

void Replay::check_key(std::int64_t key, std::size_t position) const {
  require(key >= 0 && key < store_->end_key(), "keys[", position, "] is ", key,
          "; expected the key of one of the ", store_->end_key(), " transitions added so far");
}

void Replay::add(const Steps& steps) {
  check(steps);
  const std::size_t count = steps.action.size();
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < count; ++i) {
    const auto row = [&](std::span<const std::byte> rows) {
      return rows.subspan(i * (rows.size() / count), rows.size() / count);
    };
    if (store_->size() == settings_.capacity) sampler_->remove(store_->evict_oldest());
    const TransitionStore::Step step{row(steps.obs).data(), steps.action[i],
                                     static_cast<float>(steps.reward[i]), row(steps.next_obs),
                                     episode_end(steps.terminated[i], steps.truncated[i])};
    for (std::int64_t slot : store_->add(steps.env_ids.empty() ? i : steps.env_ids[i], step)) {
      sampler_->admit(slot);
    }
  }
}

void Replay::sample(const BatchView& out, double beta, std::int64_t member, std::int64_t threads) {
  check(out);
  check_member(member);
  require_range("beta", beta, 0, 1 + 1e-6);  // A schedule may overshoot by rounding.
  require(threads > 0, "threads is ", threads, "; expected 1 or more");
  std::vector<std::int64_t> slots(out.key.size());
  const std::lock_guard lock(mutex_);
  require(sampler_->sampleable(member) > 0, "there is nothing to sample yet: of ", store_->size(),
          " transitions held, none has ", settings_.n_step, " known steps or an ended episode",
          settings_.member_probability < 1 ? " and belongs to this member" : "");
  sampler_->draw(member, beta, slots, out.weight);
  store_->gather(slots, out, threads);
}

void Replay::update_priorities(std::span<const std::int64_t> keys, std::span<const double> errors,
                               std::int64_t member) {
  check_member(member);
  require_size("errors", errors.size(), keys.size());
  std::vector<std::int64_t> slots(keys.size());
  std::vector<double> live_errors(keys.size());
  std::size_t live = 0;
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::int64_t key = keys[i];
    const double error = errors[i];
    check_key(key, i);
    require(error >= 0 && std::isfinite(error), "errors[", i, "] is ", error,
            "; expected a finite number that is not negative");
    slots[live] = key % settings_.capacity;
    live_errors[live] = error;
    live += key >= store_->first_key();
  }
  sampler_->update(member, std::span(slots).first(live), std::span(live_errors).first(live));
}

void Replay::priorities(std::span<const std::int64_t> keys, std::span<double> out,
                        std::int64_t member) const {
  check_member(member);
  require_size("out", out.size(), keys.size());
  const std::lock_guard lock(mutex_);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::int64_t key = keys[i];
    check_key(key, i);
    out[i] = key < store_->first_key() ? 0 : sampler_->priority(member, key % settings_.capacity);
  }
}

std::int64_t Replay::size() const {
  const std::lock_guard lock(mutex_);
  return store_->size();
}

std::int64_t Replay::added() const {
  const std::lock_guard lock(mutex_);
  return store_->end_key();
}

std::int64_t Replay::sampleable(std::int64_t member) const {
  check_member(member);
  const std::lock_guard lock(mutex_);
  return sampler_->sampleable(member);
}

bool Replay::has_actions_below(std::int64_t count) const {
  const std::lock_guard lock(mutex_);
  return store_->has_actions_below(count);
}

std::size_t Replay::nbytes() const {
  const std::lock_guard lock(mutex_);
  return store_->nbytes() + sampler_->nbytes(store_->size());
}

std::size_t Replay::spare_bytes() const {
  const std::lock_guard lock(mutex_);
  return store_->spare_bytes();
}

void Replay::save(const std::filesystem::path& path, const std::string& label) const {
  require_range("the label's length", label.size(), 0, kMaxLabelBytes);
  SnapshotWriter writer(path);
  visit_numbers(settings_, [&](const auto&... numbers) { writer.put(numbers...); });
  writer.put(std::int64_t{std::ssize(label)});
  writer.write(std::as_bytes(std::span(label)));
  {
    const std::lock_guard lock(mutex_);
    store_->save(writer);
    sampler_->save(writer, store_->first_key(), store_->end_key());
  }
  writer.commit();
}

std::unique_ptr<Replay> Replay::load(const std::filesystem::path& path) {
  SnapshotReader reader(path);
  auto replay = std::make_unique<Replay>(read_settings(reader));
  replay->store_->load(reader);
  replay->sampler_->load(reader, replay->store_->first_key(), replay->store_->end_key());
  reader.finish();
  return replay;
}

}  // namespace rainbowx
