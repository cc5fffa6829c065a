#include "rainbowx/preprocess.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "preprocess_avx2.h"
#include "rainbowx/vector_path.h"
#include "require.h"

namespace rainbowx {
namespace {

namespace avx2 = preprocess_avx2;

int checked_side(int side) {
  require(side >= 1 && side <= Resizer::kMaxSide, "an image's sides must be from 1 to ",
          Resizer::kMaxSide, ", not ", side);
  return side;
}

// Memory that a thread reuses from call to call.
template <typename T>
T* scratch(std::size_t count) {
  thread_local std::vector<T> memory;
  if (memory.size() < count) memory.resize(count);
  return memory.data();
}

// A bit for each of up to 64 blocks, set where two images differ.
std::uint64_t differing_blocks(const std::uint8_t* a, const std::uint8_t* b, int count) {
#ifdef __x86_64__
  if (use_avx2()) return avx2::differing_blocks(a, b, count);
#endif
  constexpr int kPixels = ScreenSeries::kBlockPixels;
  std::uint64_t differing = 0;
  for (int block = 0; block < count; ++block, a += kPixels, b += kPixels) {
    differing |= std::uint64_t{std::memcmp(a, b, kPixels) != 0} << block;
  }
  return differing;
}

template <typename Visit>
void for_each_bit(std::uint64_t bits, std::size_t word, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(64 * word + std::countr_zero(bits));
}

std::uint8_t* bytes(void* blocks) { return static_cast<std::uint8_t*>(blocks); }

}  // namespace

void Palette::learn(const std::uint8_t* indices, const std::uint8_t* greys, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint8_t index = indices[i];
    grey_[index] = greys[i];
    known_[index] = true;
  }
  for (int index = 0; index < 256; ++index) {
    grey_steps_[(index & 1) * 128 + index / 2] =
        grey_[index] ^ (index < 32 ? 0 : grey_[index - 32]);
    known_bits_[(index >> 7) * 16 + (index & 15)] |= known_[index] << ((index >> 4) & 7);
  }
}

bool Palette::covers(const std::uint8_t* indices, std::size_t count) const {
#ifdef __x86_64__
  if (use_avx2() && count >= 32) return avx2::covers(known_bits_.data(), indices, count);
#endif
  bool known = true;
  for (std::size_t i = 0; i < count; ++i) known &= known_[indices[i]];
  return known;
}

void Palette::brightest(const std::uint8_t* first, const std::uint8_t* second, std::size_t count,
                        std::uint8_t* out) const {
#ifdef __x86_64__
  if (use_avx2() && count >= 32) {
    return avx2::brightest(grey_steps_.data(), first, second, count, out);
  }
#endif
  for (std::size_t i = 0; i < count; ++i) out[i] = std::max(grey_[first[i]], grey_[second[i]]);
}

Resizer::Axis::Axis(int inputs, int outputs) : taps(1) {
  // On a common grid, an input pixel is `input_span` long and an output pixel `output_span`.
  const int divisor = std::gcd(checked_side(inputs), checked_side(outputs));
  const int input_span = outputs / divisor, output_span = inputs / divisor;
  total = output_span;
  for (int i = 0; i < outputs; ++i) {
    start.push_back(i * output_span / input_span);
    taps = std::max(taps, ((i + 1) * output_span - 1) / input_span - start.back() + 1);
  }
  for (int i = 0; i < outputs; ++i) {
    start[i] = std::min(start[i], inputs - taps);
    for (int input = start[i]; input < start[i] + taps; ++input) {
      const int from = std::max(input * input_span, i * output_span);
      const int to = std::min((input + 1) * input_span, (i + 1) * output_span);
      weights.push_back(static_cast<std::uint16_t>(std::max(0, to - from)));
    }
  }
}

Resizer::Resizer(ImageSize source, ImageSize target)
    : source_(source),
      target_(target),
      rows_(source.height, target.height),
      columns_(source.width, target.width) {
  if (use_avx2() && rows_.total <= avx2::kMaxRowTotal &&
      rows_.total * columns_.total <= avx2::kMaxTotal && source.width >= avx2::kMinWidth &&
      source.width <= avx2::kMaxWidth && target.width >= 8) {
    plan_vector_columns();
  }
}

void Resizer::plan_vector_columns() {
  for (int x = 0; x < target_.width; x += 8) {
    const int first = std::min(x, target_.width - 8);  // The last group overlaps the one before.
    for (int tap = 0; tap < columns_.taps; tap += 2) {
      TapPair& pair = vector_columns_.emplace_back();
      for (int i = 0; i < 8; ++i) {
        const std::uint16_t* weights = &columns_.weights[(first + i) * columns_.taps + tap];
        pair.offsets[i] = columns_.start[first + i] + tap;
        pair.weights[2 * i] = static_cast<std::int16_t>(weights[0]);
        pair.weights[2 * i + 1] = tap + 1 < columns_.taps ? weights[1] : 0;
        const int byte = 2 * (pair.offsets[i] - pair.offsets[i & 4]);
        std::iota(pair.shuffle + 4 * i, pair.shuffle + 4 * i + 4, static_cast<std::uint8_t>(byte));
      }
    }
  }
}

void Resizer::resize_row(const std::uint8_t* rows, const std::uint16_t* row_weights,
                         std::uint8_t* out) const {
  const std::uint32_t total = rows_.total * columns_.total;
  const int width = source_.width, taps = columns_.taps;
#ifdef __x86_64__
  if (!vector_columns_.empty()) {
    const int pairs = (taps + 1) / 2;
    // Atari's sizes get loops of known length, which the compiler unrolls.
    const auto kernel = pairs != 2        ? avx2::resize_row<0, 0>
                        : rows_.taps == 3 ? avx2::resize_row<3, 2>
                        : rows_.taps == 4 ? avx2::resize_row<4, 2>
                                          : avx2::resize_row<0, 0>;
    return kernel(rows, row_weights, rows_.taps, width, vector_columns_.data(), pairs, total,
                  target_.width, out);
  }
#endif
  std::uint32_t* sums = scratch<std::uint32_t>(width);
  std::fill_n(sums, width, 0);
  for (int tap = 0; tap < rows_.taps; ++tap, rows += width) {
    const std::uint16_t weight = row_weights[tap];
    for (int x = 0; x < width; ++x) sums[x] += static_cast<std::uint32_t>(weight) * rows[x];
  }
  // As in the vector path, the extra half makes a multiplication as exact as a division.
  const double bias = total / 2 + 0.5, scale = 1.0 / total;
  const std::uint16_t* weights = columns_.weights.data();
  for (const int start : columns_.start) {
    std::int64_t sum = 0;
    for (int tap = 0; tap < taps; ++tap) sum += std::int64_t{*weights++} * sums[start + tap];
    *out++ = static_cast<std::uint8_t>((static_cast<double>(sum) + bias) * scale);
  }
}

void Resizer::resize(const std::uint8_t* image, std::uint8_t* out,
                     const std::uint8_t* changed) const {
  for (std::size_t y = 0; y < rows_.start.size(); ++y) {
    const std::size_t first = rows_.start[y];
    std::uint8_t wanted = changed == nullptr;
    for (int tap = 0; changed != nullptr && tap < rows_.taps; ++tap) wanted |= changed[first + tap];
    if (wanted) {
      resize_row(image + first * source_.width, &rows_.weights[y * rows_.taps],
                 out + y * target_.width);
    }
  }
}

void Resizer::pool(const Palette& palette, const std::uint8_t* first, const std::uint8_t* second,
                   std::uint8_t* out) const {
  std::uint8_t* grey = scratch<std::uint8_t>(source_.pixels());
  palette.brightest(first, second, source_.pixels(), grey);
  resize(grey, out);
}

ScreenSeries::ScreenSeries(ImageSize screen, ImageSize frame)
    : resizer_(screen, frame),
      newer_(screen.pixels() / kBlockPixels),
      older_(newer_.size()),
      grey_(newer_.size()),
      frame_(frame.pixels()),
      moved_((newer_.size() + 63) / 64),
      stale_(moved_.size()) {
  require(screen.width % kBlockPixels == 0, "a screen's width must be a multiple of ",
          kBlockPixels);
}

bool ScreenSeries::push(const std::uint8_t* screen) {
  repeat();
  Block *const newer = newer_.data(), *const older = older_.data();
  Block *const gathered = scratch<Block>(newer_.size()), *next = gathered;
  for (std::size_t word = 0, first = 0; word < moved_.size(); ++word, first += 64) {
    const int count = static_cast<int>(std::min<std::size_t>(64, newer_.size() - first));
    moved_[word] = differing_blocks(screen + first * kBlockPixels, bytes(newer + first), count);
  }
  for (std::size_t word = 0; word < moved_.size(); ++word) {
    for_each_bit(moved_[word], word, [&](std::size_t block) {
      Block fresh;
      std::memcpy(&fresh, screen + block * kBlockPixels, kBlockPixels);
      older[block] = newer[block];
      newer[block] = *next++ = fresh;
    });
  }
  learned_ &= palette_.covers(bytes(gathered), (next - gathered) * kBlockPixels);
  return learned_;
}

void ScreenSeries::learn(const std::uint8_t* greys) {
  palette_.learn(bytes(newer_.data()), greys, screen_size().pixels());
  learned_ = true;
  std::fill(stale_.begin(), stale_.end(), ~std::uint64_t{0});
  stale_.back() >>= 64 * stale_.size() - newer_.size();
}

void ScreenSeries::repeat() {
  for (std::size_t word = 0; word < moved_.size(); ++word) {
    stale_[word] |= std::exchange(moved_[word], 0);
  }
}

void ScreenSeries::write_frame(std::uint8_t* out) {
  // The blocks that have moved are gathered before those that are merely stale. Only moved blocks
  // need two palette lookups, so this order makes the branch between the cases predictable.
  const std::size_t size = newer_.size();
  const Block *const newer = newer_.data(), *const older = older_.data();
  Block *const first = scratch<Block>(2 * size), *const second = first + size;
  std::uint32_t* const blocks = scratch<std::uint32_t>(size);
  std::size_t count = 0;
  const auto gather = [&](std::uint64_t bits, std::size_t word, const Block* other) {
    for_each_bit(bits, word, [&](std::size_t block) {
      first[count] = newer[block];
      second[count] = other[block];
      blocks[count++] = static_cast<std::uint32_t>(block);
    });
  };
  for (std::size_t word = 0; word < moved_.size(); ++word) gather(moved_[word], word, older);
  for (std::size_t word = 0; word < moved_.size(); ++word) {
    gather(std::exchange(stale_[word], 0) & ~moved_[word], word, newer);
  }
  palette_.brightest(bytes(first), bytes(second), count * kBlockPixels, bytes(first));

  const std::uint32_t blocks_a_row = screen_size().width / kBlockPixels;
  std::uint8_t* const changed = scratch<std::uint8_t>(screen_size().height);
  std::fill_n(changed, screen_size().height, false);
  Block* const grey = grey_.data();
  for (std::size_t i = 0; i < count; ++i) grey[blocks[i]] = first[i];
  for (std::size_t i = 0; i < count; ++i) changed[blocks[i] / blocks_a_row] = true;
  resizer_.resize(bytes(grey), frame_.data(), changed);
  std::memcpy(out, frame_.data(), frame_.size());
}

void rgb_to_grey(const std::uint8_t* pixels, std::size_t count, int channels, std::uint8_t* out) {
  for (std::size_t i = 0; i < count; ++i, pixels += channels) {
    out[i] = (299u * pixels[0] + 587u * pixels[1] + 114u * pixels[2] + 500u) / 1000u;
  }
}

}  // namespace rainbowx
