#include "frame_stream.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace rainbowx {
namespace {

// Frames are dropped a run at a time, so a still picture must not make a run without end.
constexpr std::int64_t kMaxRunFrames = 1024;
// Stands in a file for the word count of a frame that is a key.
constexpr std::uint32_t kKeyMark = std::numeric_limits<std::uint32_t>::max();

}  // namespace

void FrameStream::append(const std::byte* frame) {
  if (!frames_.empty()) {
    const std::uint32_t words = codec_->find_changes(frame, frames_.back().key);
    if (!is_time_for_key(codec_->delta_bytes(words))) {
      codec_->write_delta(frame, words, push_delta(words));
      return;
    }
  }
  std::memcpy(push_key(), frame, codec_->frame_bytes());
}

// A run's mean cost is lowest if it ends when deltas begin to cost more than that mean. Waiting
// for some excess to build up keeps a brief flash from ending it.
bool FrameStream::is_time_for_key(std::size_t bytes) const {
  const std::size_t frame_bytes = codec_->frame_bytes();
  return bytes >= frame_bytes - frame_bytes / 4 || run_.frames >= kMaxRunFrames ||
         run_.excess_bytes > static_cast<std::int64_t>(frame_bytes / 8);
}

std::byte* FrameStream::push_key() {
  const std::int64_t bytes = codec_->frame_bytes();
  std::byte* key = allocate(bytes);
  frames_.push_back({key, nullptr, 0});
  run_ = {.frames = 1, .bytes = bytes};
  return key;
}

std::byte* FrameStream::push_delta(std::uint32_t words) {
  const std::int64_t bytes = codec_->delta_bytes(words);
  std::byte* delta = allocate(bytes);
  frames_.push_back({frames_.back().key, delta, words});
  const std::int64_t excess_bytes = run_.excess_bytes + bytes - run_.bytes / run_.frames;
  run_ = {run_.frames + 1, run_.bytes + bytes, std::max<std::int64_t>(excess_bytes, 0)};
  return delta;
}

std::byte* FrameStream::allocate(std::size_t bytes) {
  if (pages_.empty() || page_used_bytes_ + bytes > arena_->page_bytes()) {
    pages_.push_back(arena_->take_page());
    page_used_bytes_ = 0;
  }
  page_used_bytes_ += bytes;
  return pages_.back() + (page_used_bytes_ - bytes);
}

bool FrameStream::ends_with(const std::byte* frames, std::int64_t count) const {
  if (std::ssize(frames_) < count) return false;
  for (auto frame = frames_.end() - count; frame != frames_.end(); ++frame) {
    if (!codec_->matches(*frame, frames)) return false;
    frames += codec_->frame_bytes();
  }
  return true;
}

void FrameStream::drop_before(std::int64_t number) noexcept {
  if (number < first_run_end_) return;
  const std::byte* key = at(number)->key;
  first_run_end_ = number;
  for (auto frame = at(number); frame != frames_.end() && frame->key == key; ++frame) {
    ++first_run_end_;
  }
  for (; frames_.front().key != key; ++begin_) frames_.pop_front();
  const auto holds_key = [&](const std::byte* page) {
    return !std::less()(key, page) && std::less()(key, page + arena_->page_bytes());
  };
  for (; !holds_key(pages_.front()); pages_.pop_front()) arena_->return_page(pages_.front());
}

void FrameStream::save(SnapshotWriter& writer) const {
  writer.put(begin(), end());
  for (const EncodedFrame& frame : frames_) {
    writer.put(frame.delta ? frame.words : kKeyMark);
    writer.write(codec_->own_bytes(frame));
  }
}

void FrameStream::load(SnapshotReader& reader) {
  const std::size_t frame_bytes = codec_->frame_bytes();
  begin_ = reader.get_count();
  for (const std::int64_t last = reader.get_count(); end() < last;) {
    const auto words = reader.get<std::uint32_t>();
    if (words == kKeyMark) {
      reader.read({push_key(), frame_bytes});
      continue;
    }
    const std::size_t bytes = codec_->delta_bytes(words);
    reader.expect(!frames_.empty() && bytes < frame_bytes, "a frame cannot be decoded");
    std::byte* delta = push_delta(words);
    reader.read({delta, bytes});
    reader.expect(codec_->is_valid_delta(delta, words), "a frame cannot be decoded");
  }
}

void FrameStream::copy(const FrameStream& other) {
  begin_ = other.begin_;
  for (const EncodedFrame& frame : other.frames_) {
    const auto bytes = codec_->own_bytes(frame);
    std::memcpy(frame.delta ? push_delta(frame.words) : push_key(), bytes.data(), bytes.size());
  }
}

}  // namespace rainbowx
