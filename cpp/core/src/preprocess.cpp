#include "rainbowx/preprocess.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string>

#include "preprocess_avx2.h"

namespace rainbowx {
namespace {

namespace avx2 = preprocess_avx2;

int checked_side(int side) {
  if (side < 1 || side > Resizer::kMaxSide) {
    throw std::invalid_argument("an image's sides must be from 1 to " +
                                std::to_string(Resizer::kMaxSide) + ", not " +
                                std::to_string(side));
  }
  return side;
}

// Memory that a thread reuses from call to call.
template <typename T>
T* scratch(std::size_t count) {
  thread_local std::vector<T> memory;
  if (memory.size() < count) memory.resize(count);
  return memory.data();
}

}  // namespace

const char* vector_path() { return avx2::available() ? "avx2" : "portable"; }

Palette::Palette(bool vectorise) : vectorise_(vectorise && avx2::available()) {}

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
#ifdef RAINBOWX_PREPROCESS_AVX2
  if (vectorise_ && count >= 32) return avx2::covers(known_bits_.data(), indices, count);
#endif
  // Screens are mostly runs of one colour, so a block that repeats the one before is passed over.
  constexpr std::size_t kBlock = 16;
  bool known = true;
  for (std::size_t start = 0; start < count; start += kBlock) {
    const std::uint8_t* block = indices + start;
    const std::size_t size = std::min(kBlock, count - start);
    if (start > 0 && size == kBlock && std::memcmp(block, block - kBlock, kBlock) == 0) continue;
    for (std::size_t i = 0; i < size; ++i) known &= known_[block[i]];
  }
  return known;
}

void Palette::brightest(const std::uint8_t* first, const std::uint8_t* second, std::size_t count,
                        std::uint8_t* out) const {
#ifdef RAINBOWX_PREPROCESS_AVX2
  if (vectorise_ && count >= 32) {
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

Resizer::Resizer(ImageSize source, ImageSize target, bool vectorise)
    : source_(source),
      target_(target),
      rows_(source.height, target.height),
      columns_(source.width, target.width) {
  if (vectorise && avx2::available() && rows_.total <= avx2::kMaxRowTotal &&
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

void Resizer::resize_row(int y, const std::uint8_t* const* rows, std::uint8_t* out) const {
  const std::uint16_t* row_weights = &rows_.weights[static_cast<std::size_t>(y) * rows_.taps];
  const std::uint32_t total = rows_.total * columns_.total;
  const int width = source_.width, taps = columns_.taps;
#ifdef RAINBOWX_PREPROCESS_AVX2
  if (!vector_columns_.empty()) {
    return avx2::resize_row(rows, row_weights, rows_.taps, width, vector_columns_.data(),
                            (taps + 1) / 2, total, target_.width, out);
  }
#endif
  std::uint32_t* sums = scratch<std::uint32_t>(width);
  std::fill_n(sums, width, 0);
  for (int tap = 0; tap < rows_.taps; ++tap) {
    const std::uint8_t* row = rows[tap];
    const std::uint16_t weight = row_weights[tap];
    for (int x = 0; x < width; ++x) sums[x] += static_cast<std::uint32_t>(weight) * row[x];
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

void Resizer::resize_rows(const std::uint8_t* const* rows, std::uint8_t* out) const {
  const std::uint8_t* flat = nullptr;  // The one row that the last output came from, if only one.
  for (int y = 0; y < target_.height; ++y, out += target_.width) {
    const std::uint8_t* const* covered = rows + rows_.start[y];
    const std::uint8_t* only = covered[0] == covered[rows_.taps - 1] ? covered[0] : nullptr;
    if (only != nullptr && only == flat) {
      std::memcpy(out, out - target_.width, target_.width);
    } else {
      resize_row(y, covered, out);
    }
    flat = only;
  }
}

void Resizer::resize(const std::uint8_t* image, std::uint8_t* out) const {
  const std::size_t width = source_.width;
  const std::uint8_t** rows = scratch<const std::uint8_t*>(source_.height);
  for (int y = 0; y < source_.height; ++y) rows[y] = image + y * width;
  resize_rows(rows, out);
}

void Resizer::pool(const Palette& palette, const std::uint8_t* first, const std::uint8_t* second,
                   std::uint8_t* out) const {
  const std::size_t width = source_.width;
  const std::uint8_t** rows = scratch<const std::uint8_t*>(source_.height);
  std::uint8_t* grey = scratch<std::uint8_t>(source_.pixels());
  for (int y = 0; y < source_.height; ++y, first += width, second += width) {
    // The console draws most scan lines the same as the one above.
    if (y > 0 && std::memcmp(first, first - width, width) == 0 &&
        std::memcmp(second, second - width, width) == 0) {
      rows[y] = rows[y - 1];
    } else {
      palette.brightest(first, second, width, grey);
      rows[y] = grey;
      grey += width;
    }
  }
  resize_rows(rows, out);
}

void rgb_to_grey(const std::uint8_t* pixels, std::size_t count, int channels, std::uint8_t* out) {
  for (std::size_t i = 0; i < count; ++i, pixels += channels) {
    out[i] = (299u * pixels[0] + 587u * pixels[1] + 114u * pixels[2] + 500u) / 1000u;
  }
}

}  // namespace rainbowx
