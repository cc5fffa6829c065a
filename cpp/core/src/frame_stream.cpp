#include "frame_stream.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace rainbowx {
namespace {

// Frames are dropped a run at a time, so a still picture must not make an endless run.
constexpr std::int64_t kMaxRunFrames = 1024;
// In a file, a keyframe has this in place of a word count.
constexpr std::uint32_t kKeyframeMark = std::numeric_limits<std::uint32_t>::max();

}  // namespace

void FrameStream::append(const std::byte* frame) {
  if (!frames_.empty()) {
    const std::uint32_t words = codec_->find_changes(frame, frames_.back().keyframe);
    if (!is_time_for_keyframe(codec_->delta_bytes(words))) {
      codec_->write_delta(frame, words, push_delta(words));
      return;
    }
  }
  std::memcpy(push_keyframe(), frame, codec_->frame_bytes());
}

// A run has the fewest bytes per frame if it ends as soon as its deltas grow larger than its mean.
// Some excess is allowed to build up first, so that a brief flash on the screen does not end it.
bool FrameStream::is_time_for_keyframe(std::size_t bytes) const {
  const std::size_t frame_bytes = codec_->frame_bytes();
  return bytes >= frame_bytes - frame_bytes / 4 || run_.frames >= kMaxRunFrames ||
         run_.excess_bytes > static_cast<std::int64_t>(frame_bytes / 8);
}

std::byte* FrameStream::push_keyframe() {
  const std::int64_t bytes = codec_->frame_bytes();
  std::byte* keyframe = allocate(bytes);
  frames_.push_back({keyframe, nullptr, 0});
  run_ = {.frames = 1, .bytes = bytes};
  return keyframe;
}

std::byte* FrameStream::push_delta(std::uint32_t words) {
  const std::int64_t bytes = codec_->delta_bytes(words);
  std::byte* delta = allocate(bytes);
  frames_.push_back({frames_.back().keyframe, delta, words});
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
  const std::byte* keyframe = at(number)->keyframe;
  first_run_end_ = number;
  for (auto frame = at(number); frame != frames_.end() && frame->keyframe == keyframe; ++frame) {
    ++first_run_end_;
  }
  for (; frames_.front().keyframe != keyframe; ++begin_) frames_.pop_front();
  const auto holds_keyframe = [&](const std::byte* page) {
    return !std::less()(keyframe, page) && std::less()(keyframe, page + arena_->page_bytes());
  };
  for (; !holds_keyframe(pages_.front()); pages_.pop_front()) arena_->return_page(pages_.front());
}

void FrameStream::save(SnapshotWriter& writer) const {
  writer.put(begin(), end());
  for (const EncodedFrame& frame : frames_) {
    writer.put(frame.delta ? frame.words : kKeyframeMark);
    writer.write(codec_->stored_bytes(frame));
  }
}

void FrameStream::load(SnapshotReader& reader) {
  const std::size_t frame_bytes = codec_->frame_bytes();
  begin_ = reader.get_count();
  for (const std::int64_t last = reader.get_count(); end() < last;) {
    const auto words = reader.get<std::uint32_t>();
    if (words == kKeyframeMark) {
      reader.read({push_keyframe(), frame_bytes});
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
    const auto bytes = codec_->stored_bytes(frame);
    std::memcpy(frame.delta ? push_delta(frame.words) : push_keyframe(), bytes.data(),
                bytes.size());
  }
}

}  // namespace rainbowx
