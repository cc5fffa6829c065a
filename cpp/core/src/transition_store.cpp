#include "transition_store.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "gather.h"

namespace rainbowx {

TransitionStore::TransitionStore(const ReplaySettings& settings)
    : settings_(settings),
      codec_(settings.frame_bytes),
      arena_(settings.frame_bytes),
      ring_(settings.capacity * sizeof(Place)) {
  while (std::ssize(tracks_) < settings.envs) tracks_.emplace_back(codec_, arena_);
  ready_.reserve(settings.n_step);
}

std::span<const std::int64_t> TransitionStore::add(std::int64_t env, const Step& step) {
  const std::int64_t history = settings_.history;
  const std::size_t frame_bytes = settings_.frame_bytes;
  Track& track = tracks_[env];
  const auto append = [&](const std::byte* frames, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) track.frames.append(frames + i * frame_bytes);
  };

  // obs reuses the newest stored frames whenever they match it, as they also do after a lost life.
  if (!track.frames.ends_with(step.obs, history)) append(step.obs, history);
  const std::int64_t frame = track.frames.end() - history;
  const std::size_t older_bytes = step.next_obs.size() - frame_bytes;
  const bool slides = std::memcmp(step.next_obs.data(), step.obs + frame_bytes, older_bytes) == 0;
  const std::uint16_t shift = slides ? 1 : history;
  append(step.next_obs.last(shift * frame_bytes).data(), shift);
  track.transitions.push_back({end_key_, step.action, frame, step.reward, shift, step.end});

  // Nothing below can throw, so running out of memory leaves the store consistent.
  const auto number = static_cast<std::uint32_t>(track.evicted + track.transitions.size() - 1);
  place_of(slot_of(end_key_++)) = {static_cast<std::uint32_t>(env), number};
  ready_.clear();
  if (track.transitions.size() > 1) {
    Transition& previous = track.transitions.end()[-2];
    if (previous.end == EpisodeEnd::kNone && previous.frame + previous.shift != frame) {
      previous.end = EpisodeEnd::kTruncated;
      release(track, 0, 1);
    }
  }
  ++track.waiting;
  release(track, step.end == EpisodeEnd::kNone ? settings_.n_step - 1 : 0, 0);
  return ready_;
}

void TransitionStore::release(Track& track, std::int64_t keep, std::int64_t skip) {
  for (; track.waiting > keep; --track.waiting) {
    ready_.push_back(slot_of(track.transitions.end()[-track.waiting - skip].key));
  }
}

std::int64_t TransitionStore::evict_oldest() {
  const std::int64_t slot = slot_of(first_key_++);
  Track& track = tracks_[place_of(slot).env];
  track.frames.drop_before(track.transitions.front().frame);
  track.transitions.pop_front();
  ++track.evicted;
  if (track.transitions.size() > 2) __builtin_prefetch(&track.transitions[2]);
  track.waiting = std::min<std::int64_t>(track.waiting, track.transitions.size());
  return slot;
}

void TransitionStore::gather(std::span<const std::int64_t> slots, const BatchView& out,
                             std::int64_t threads) const {
  const std::int64_t history = settings_.history, n_step = settings_.n_step;
  const std::size_t frame_bytes = settings_.frame_bytes, batch = slots.size();

  // Each loop follows one pointer for every sample of the batch, so that the cache misses overlap.
  struct Sample {
    const Track* track;
    std::deque<Transition>::const_iterator first;
    std::int64_t next_frame = 0;
  };
  std::vector<Sample> samples;
  samples.reserve(batch);
  for (std::int64_t slot : slots) __builtin_prefetch(&place_of(slot));
  for (std::int64_t slot : slots) {
    const auto [env, number] = place_of(slot);
    const Track& track = tracks_[env];
    samples.push_back({&track, track.transitions.begin() + (number - track.evicted)});
    const auto first = samples.back().first;
    __builtin_prefetch(&*first);
    __builtin_prefetch(&first[std::min<std::int64_t>(n_step, track.transitions.end() - first) - 1]);
  }

  std::ranges::fill(out.rewards, 0);
  for (std::size_t i = 0; i < batch; ++i) {
    auto& [track, first, next_frame] = samples[i];
    double reward = 0, discount = 1;
    std::int64_t horizon = 0;
    auto last = first;
    for (auto step = first; horizon < n_step && step != track->transitions.end(); ++step) {
      if (!out.rewards.empty()) out.rewards[i * n_step + horizon] = step->reward;
      reward += discount * step->reward;
      discount *= settings_.gamma;
      ++horizon;
      last = step;
      if (step->end != EpisodeEnd::kNone) break;
    }
    out.key[i] = first->key;
    out.action[i] = first->action;
    out.reward[i] = reward;
    out.discount[i] = last->end == EpisodeEnd::kTerminated ? 0 : discount;
    if (!out.horizon.empty()) out.horizon[i] = horizon;
    next_frame = last->frame + last->shift;
    for (std::int64_t number : {first->frame, next_frame, next_frame + history - 1}) {
      __builtin_prefetch(&*track->frames.at(number));
    }
  }

  std::vector<FrameRequest> requests;
  requests.reserve(batch * history * (out.successor.empty() ? 2 : 3));
  for (std::size_t i = 0; i < batch; ++i) {
    const Sample& sample = samples[i];
    const auto request_stack = [&](std::int64_t number, std::span<std::byte> stacks) {
      auto frame = sample.track->frames.at(number);
      for (std::int64_t age = 0; age < history; ++age) {
        requests.push_back({*frame++, &stacks[(i * history + age) * frame_bytes]});
      }
    };
    request_stack(sample.first->frame, out.obs);
    if (!out.successor.empty())
      request_stack(sample.first->frame + sample.first->shift, out.successor);
    request_stack(sample.next_frame, out.next_obs);
  }
  decode_all(codec_, requests, threads);
}

bool TransitionStore::has_actions_below(std::int64_t count) const {
  for (const Track& track : tracks_) {
    for (const Transition& transition : track.transitions) {
      if (transition.action < 0 || transition.action >= count) return false;
    }
  }
  return true;
}

std::size_t TransitionStore::nbytes() const {
  std::size_t bytes = arena_.nbytes() + size() * (sizeof(Transition) + sizeof(Place));
  for (const Track& track : tracks_) {
    bytes += sizeof(Track) + (track.frames.end() - track.frames.begin()) * sizeof(EncodedFrame);
  }
  return bytes;
}

std::size_t TransitionStore::spare_bytes() const {
  std::size_t bytes = 0;
  for (const Track& track : tracks_) bytes += track.frames.spare_bytes();
  return bytes;
}

void TransitionStore::save(SnapshotWriter& writer) const {
  writer.put(first_key_, end_key_);
  for (const Track& track : tracks_) {
    track.frames.save(writer);
    writer.put(std::int64_t{std::ssize(track.transitions)});
    for (const auto& [key, action, frame, reward, shift, end] : track.transitions) {
      writer.put(key, action, frame, reward, shift, static_cast<std::uint8_t>(end));
    }
  }
}

void TransitionStore::load_track(SnapshotReader& reader, Track& track) {
  track.frames.load(reader);
  std::int64_t least_key = first_key_, least_frame = track.frames.begin();
  for (std::int64_t left = reader.get_count(); left > 0; --left) {
    auto& [key, action, frame, reward, shift, end] = track.transitions.emplace_back();
    reader.get(key, action, frame, reward, shift);
    end = EpisodeEnd{reader.get<std::uint8_t>()};
    reader.expect(key >= least_key && key < end_key_ && frame >= least_frame &&
                      frame <= track.frames.end() - shift - settings_.history &&
                      (shift == 1 || shift == settings_.history) && std::isfinite(reward) &&
                      end <= EpisodeEnd::kTerminated,
                  "a transition is impossible");
    least_key = key + 1;
    least_frame = frame + shift;
  }
}

void TransitionStore::load(SnapshotReader& reader) {
  first_key_ = reader.get_count();
  end_key_ = reader.get_count();
  std::int64_t count = 0;
  for (Track& track : tracks_) {
    load_track(reader, track);
    count += std::ssize(track.transitions);
  }
  reader.expect(count == size() && count <= settings_.capacity, "transitions are miscounted");
  std::vector<bool> seen(count);
  for (const Track& track : tracks_) {
    for (const Transition& transition : track.transitions) {
      reader.expect(!seen[transition.key - first_key_], "a key is repeated");
      seen[transition.key - first_key_] = true;
    }
  }
  rebuild_ring();
}

void TransitionStore::copy(const TransitionStore& other) {
  first_key_ = other.first_key_;
  end_key_ = other.end_key_;
  for (std::size_t env = 0; env < tracks_.size(); ++env) {
    tracks_[env].frames.copy(other.tracks_[env].frames);
    tracks_[env].transitions = other.tracks_[env].transitions;
  }
  rebuild_ring();
}

void TransitionStore::rebuild_ring() {
  for (std::uint32_t env = 0; env < tracks_.size(); ++env) {
    Track& track = tracks_[env];
    for (std::uint32_t number = 0; const Transition& transition : track.transitions) {
      place_of(slot_of(transition.key)) = {env, number++};
      const bool open = transition.end == EpisodeEnd::kNone;
      track.waiting = open ? std::min(track.waiting + 1, settings_.n_step - 1) : 0;
    }
  }
}

}  // namespace rainbowx
