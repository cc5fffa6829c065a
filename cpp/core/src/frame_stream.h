#pragma once

#include <cstdint>
#include <deque>

#include "frame_arena.h"
#include "frame_codec.h"
#include "snapshot.h"

namespace rainbowx {

// One environment's frames in order, losslessly compressed. Frames are numbered as they arrive,
// and leave from the front. The codec and the arena must outlive the stream.
class FrameStream {
 public:
  FrameStream(FrameCodec& codec, FrameArena& arena) : codec_(&codec), arena_(&arena) {}

  void append(const std::byte* frame);
  // Whether the newest `count` frames are those at `frames`.
  bool ends_with(const std::byte* frames, std::int64_t count) const;
  // Frees the memory that no frame from `number` on needs.
  void drop_before(std::int64_t number) noexcept;

  std::deque<EncodedFrame>::const_iterator at(std::int64_t number) const {
    return frames_.begin() + (number - begin_);
  }
  std::int64_t begin() const { return begin_; }
  std::int64_t end() const { return begin_ + std::ssize(frames_); }
  // The room that is left in the newest page.
  std::size_t spare_bytes() const {
    return pages_.empty() ? 0 : arena_->page_bytes() - page_used_bytes_;
  }

  void save(SnapshotWriter& writer) const;
  // These two fill an empty stream.
  void load(SnapshotReader& reader);
  void copy(const FrameStream& other);

 private:
  bool is_time_for_keyframe(std::size_t bytes) const;
  // These two record a new frame, and return the memory for its bytes.
  std::byte* push_keyframe();
  std::byte* push_delta(std::uint32_t words);
  std::byte* allocate(std::size_t bytes);

  FrameCodec* codec_;
  FrameArena* arena_;
  std::deque<EncodedFrame> frames_;  // The first is always a keyframe.
  std::deque<std::byte*> pages_;
  std::size_t page_used_bytes_ = 0;
  std::int64_t begin_ = 0;
  std::int64_t first_run_end_ = 0;  // The frames before this are known to use the first keyframe.

  // A run is a keyframe and the frames that are encoded against it. This is the newest run.
  struct Run {
    std::int64_t frames = 0, bytes = 0;
    std::int64_t excess_bytes = 0;  // By how much the latest deltas have exceeded the run's mean.
  } run_;
};

}  // namespace rainbowx
