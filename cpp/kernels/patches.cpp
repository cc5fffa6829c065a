#include "patches.h"

#include <limits>
#include <numeric>
#include <stdexcept>

namespace rainbowx::kernels {
namespace {

// More images would share more fields, but their activations would leave the cache.
constexpr Index kShardImages = 32;
constexpr Index kMaxKernel = 4096;
constexpr std::uint64_t kMixer = 0x9e3779b97f4a7c15;

// Numbers distinct keys of `size` values in the order of their first appearance.
template <typename Value>
class Interner {
 public:
  Interner(Index size, Index capacity)
      : keys(borrow<Value>(size * capacity + kWidthStep)),
        size_(size),
        bits_(std::bit_width(static_cast<std::size_t>(capacity)) + 1),
        slots_(borrow<std::int32_t>(Index{1} << bits_)) {
    std::fill_n(slots_.get(), Index{1} << bits_, -1);
  }

  // Where to write the key for the next call of `intern`. Writing may run kWidthStep past its end.
  Value* draft() { return &keys[count * size_]; }

  RAINBOWX_INLINE std::int32_t intern() {
    const Value* key = draft();
    for (auto slot = hash(key) >> (64 - bits_);; slot = (slot + 1) & ((Index{1} << bits_) - 1)) {
      const std::int32_t id = slots_[slot];
      if (id < 0) return slots_[slot] = static_cast<std::int32_t>(count++);
      if (equal(key, &keys[id * size_])) return id;
    }
  }

  Buffer<Value> keys;
  Index count = 0;

 private:
  RAINBOWX_INLINE std::uint64_t hash(const std::int32_t* key) const {
    std::uint64_t hash = 0;
    for (Index i = 0; i < size_; ++i) hash = (hash + static_cast<std::uint32_t>(key[i])) * kMixer;
    return hash;
  }

  RAINBOWX_INLINE bool equal(const std::int32_t* a, const std::int32_t* b) const {
    for (Index i = 0; i < size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

  // Keys of floats fill whole vectors, and are compared bit by bit.
  RAINBOWX_INLINE std::uint64_t hash(const float* key) const {
    Words sums = {}, factors = Words{} + 0x9e3779b1;
    for (Index i = 0; i < size_; i += kLanes, factors *= 0x2c1b3c6d) {
      const auto words = Words(load(key + i));
      sums += (words ^ words >> 15) * factors;
    }
    Vec folded = Vec(sums * Words{1, 1, 1, 1, 0x85ebca6b, 0xc2b2ae35, 0x27d4eb2f, 0x165667b1});
    folded = Vec(Words(folded) + Words(shuffle<4, 5, 6, 7, 4, 5, 6, 7>(folded, folded)));
    return Longs(folded)[0] * kMixer + Longs(folded)[1] * 0xbf58476d1ce4e5b9;
  }

  RAINBOWX_INLINE bool equal(const float* one, const float* other) const {
    Words differences = {};
    for (Index i = 0; i < size_; i += kLanes) {
      differences |= Words(load(one + i)) ^ Words(load(other + i));
    }
    return !or_of_lanes(differences);
  }

  const Index size_;
  const int bits_;
  Buffer<std::int32_t> slots_;
};

// Marks each column of bytes in which any of `lines` differs from the previous image.
RAINBOWX_INLINE inline void find_changes(const std::uint8_t* top, const std::vector<Index>& lines,
                                         Index pixel_bytes, Index width, Index image_size,
                                         std::uint8_t* changes) {
  typedef std::uint8_t Bytes __attribute__((vector_size(32), aligned(1)));
  constexpr Index kStep = sizeof(Bytes);
  const Index bytes = width * pixel_bytes;
  if (bytes < kStep) return void(std::fill_n(changes, bytes, 1));
  for (Index start = 0; start < bytes; start += kStep) {
    const Index x = std::min(start, bytes - kStep);
    Bytes changed = {};
    for (const Index line : lines) {
      const std::uint8_t* at = top + line * pixel_bytes + x;
      changed |= *reinterpret_cast<const Bytes*>(at) ^
                 *reinterpret_cast<const Bytes*>(at - image_size * pixel_bytes);
    }
    *reinterpret_cast<Bytes*>(changes + x) = changed;
  }
}

template <typename Pixel>
RAINBOWX_INLINE inline void convert(const Pixel* pixels, const float* center, float scale,
                                    Index width, float* to) {
  if (width < kLanes) {
    for (Index x = 0; x < width; ++x) to[x] = (pixels[x] - (center ? center[x] : 0.0f)) * scale;
    return;
  }
  using Whole = std::conditional_t<std::is_integral_v<Pixel>, std::int32_t, float>;
  typedef Whole Widened __attribute__((vector_size(32)));
  for (Index start = 0; start < width; start += kLanes) {
    const Index x = std::min(start, width - kLanes);
    const Pixel* p = pixels + x;
    const Vec values =
        __builtin_convertvector((Widened{p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]}), Vec);
    store(to + x, (center ? values - load(center + x) : values) * scale);
  }
}

template <typename Pixel>
RAINBOWX_INLINE inline void find_cells(const Images& images, const Pixel* pixels,
                                       const Geometry& geometry, Shard& shard) {
  const Index side = geometry.cell_side, columns = geometry.cell_columns, width = images.width;
  const Index places = geometry.cell_rows * columns, size = geometry.cell_size;
  const Index image_size = images.channels * images.height * width;
  std::vector<Index> lines;  // Where each line of pixels starts within a row of cells.
  for (Index line = 0; line < images.channels * side; ++line) {
    lines.push_back((line / side * images.height + line % side) * width);
  }
  const Index line_count = std::ssize(lines), stride = round_up(size, kWidthStep);
  const auto changes = borrow<std::uint8_t>(width * sizeof(Pixel));
  const auto values = borrow<float>(line_count * width + kLanes);
  Interner<float> interner(stride, shard.images.size() * places);
  shard.ids = borrow<std::int32_t>(shard.images.size() * places);
  std::int32_t* id = shard.ids.get();
  for (Index image = shard.images.begin; image < shard.images.end; ++image) {
    for (Index y = 0; y < geometry.cell_rows * side; y += side) {
      const Pixel* top = pixels + image * image_size + y * width;
      const bool follows = image > shard.images.begin;
      if (follows) {
        find_changes(reinterpret_cast<const std::uint8_t*>(top), lines, sizeof(Pixel), width,
                     image_size, changes.get());
      }
      bool converted = false;
      for (Index x = 0; x < columns * side; x += side, ++id) {
        if (follows) {
          const std::uint8_t* changed = &changes[x * sizeof(Pixel)];
          if (std::all_of(changed, changed + side * sizeof(Pixel), std::logical_not())) {
            *id = id[-places];
            continue;
          }
        }
        for (Index line = 0; !converted && line < line_count; ++line) {
          const float* center = images.center ? images.center + y * width + lines[line] : nullptr;
          convert(top + lines[line], center, images.scale, width, &values[line * width]);
        }
        converted = true;
        float* key = interner.draft();
        const float* from = &values[x];
        // Whole vectors are copied, and each overwrites the excess of the one before.
        for (Index line = 0; line < line_count; ++line, key += side, from += width) {
          store(key, load(from));
          if (side > kLanes) [[unlikely]]
            std::copy_n(from, side, key);
        }
        store(key, Vec{}), store(key + kLanes, Vec{});
        *id = interner.intern();
      }
    }
  }
  shard.cells = {interner.count, size, stride, std::move(interner.keys), nullptr};
  shard.cells.mark([](const float* values, Index count)
                       RAINBOWX_INLINE { return nonzeros(values, count); });
}

// Finds a layer's distinct fields. `shard.ids` [images, height, width] holds the ids of the layer's
// `count` distinct inputs, and is replaced by the ids of its fields.
RAINBOWX_INLINE inline Shard::Fields find_fields(Shard& shard, Index count, Index height,
                                                 Index width, const Geometry::Level& level) {
  const Index kernel = level.span, stride = level.stride, padding = level.padding;
  if (kernel == 1 && stride == 1 && !padding) {
    auto sources = borrow<std::int32_t>(count);
    std::iota(sources.get(), sources.get() + count, 0);
    return {count, std::move(sources)};
  }
  const Index taps = level.taps(), places = shard.images.size() * level.height * level.width;
  Interner<std::int32_t> interner(taps, places);
  std::vector<Index> offsets(taps);
  for (Index tap = 0; tap < taps; ++tap) offsets[tap] = tap / kernel * width + tap % kernel;
  auto ids = borrow<std::int32_t>(places);
  std::int32_t* id = ids.get();
  const std::int32_t* const input_ids = shard.ids.get();
  for (Index image = 0; image < shard.images.size(); ++image) {
    for (Index y = 0; y < level.height; ++y) {
      const Index top = y * stride - padding;
      const bool rows_inside = top >= 0 && top + kernel <= height;
      for (Index x = 0; x < level.width; ++x) {
        const Index left = x * stride - padding, corner = (image * height + top) * width + left;
        std::int32_t* key = interner.draft();
        if (rows_inside && left >= 0 && left + kernel <= width) {
          for (Index tap = 0; tap < taps; ++tap) key[tap] = input_ids[corner + offsets[tap]];
        } else {
          for (Index row = top; row < top + kernel; ++row) {
            for (Index column = left; column < left + kernel; ++column) {
              const bool inside = row >= 0 && row < height && column >= 0 && column < width;
              *key++ = inside ? input_ids[(image * height + row) * width + column] : count;
            }
          }
        }
        *id++ = interner.intern();
      }
    }
  }
  shard.ids = std::move(ids);
  return {interner.count, std::move(interner.keys)};
}

}  // namespace

Geometry::Geometry(const Images& images, const std::vector<Stage>& stages)
    : batch(images.batch), channels(images.channels) {
  const auto require = [](bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
  };
  require(!stages.empty() && !stages[0].pools && !stages[0].rectifies,
          "the first stage must be a plain convolution");
  cell_side = stages[0].padding ? 1 : std::gcd<Index, Index>(stages[0].kernel, stages[0].stride);
  Index height = images.height, width = images.width;
  for (const Stage& stage : stages) {
    const Index kernel = stage.kernel, stride = stage.stride, padding = stage.padding;
    require(kernel >= 1 && stride >= 1 && padding >= 0 && 2 * padding < kernel &&
                kernel <= std::min(height, width) + 2 * padding && kernel <= kMaxKernel,
            "a window does not fit the images");
    require(height * width < std::numeric_limits<std::int32_t>::max() / kShardImages,
            "an image must have fewer pixels");
    const auto keeps_size = [](const Stage& candidate) {
      return !candidate.pools && candidate.stride == 1 &&
             candidate.kernel == 2 * candidate.padding + 1;
    };
    require(
        !stage.skips || (levels.size() > 1 && keeps_size(stage) && keeps_size(levels.back().stage)),
        "a skip must pass over two convolutions that keep the size");
    require(!stage.pools || !stage.rectifies, "a pool must not rectify");
    const Index unit = levels.empty() ? cell_side : 1;
    height = (height + 2 * padding - kernel) / stride + 1;
    width = (width + 2 * padding - kernel) / stride + 1;
    levels.push_back({stage, kernel / unit, stride / unit, padding / unit, height, width});
  }
  cell_size = channels * cell_side * cell_side;
  cell_rows = images.height / cell_side, cell_columns = images.width / cell_side;
}

Patches::Patches(int threads, const Images& images, const Geometry& geometry)
    : geometry(geometry),
      shards(std::min(images.batch, round_up(ceil_div(images.batch, kShardImages), threads))) {
  for_each_task(threads, std::ssize(shards), [&](Index index) RAINBOWX_INLINE {
    Shard& shard = shards[index];
    shard.images = part_of(images.batch, index, std::ssize(shards));
    if (images.pixels.index() == 0) {
      find_cells(images, std::get<0>(images.pixels), geometry, shard);
    } else {
      find_cells(images, std::get<1>(images.pixels), geometry, shard);
    }
    Index count = shard.cells.count, height = geometry.cell_rows, width = geometry.cell_columns;
    for (const Geometry::Level& level : geometry.levels) {
      shard.levels.push_back(find_fields(shard, count, height, width, level));
      count = shard.levels.back().count, height = level.height, width = level.width;
    }
  });
}

}  // namespace rainbowx::kernels
