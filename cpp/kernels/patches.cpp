#include "patches.h"

#include <bit>
#include <limits>
#include <numeric>
#include <stdexcept>

namespace rainbowx::kernels {
namespace {

// Numbers distinct keys of `words` words in the order of their first appearance.
class Interner {
 public:
  Interner(Index words, Index capacity)
      : keys(borrow<std::int32_t>(words * capacity)),
        words_(words),
        bits_(std::bit_width(static_cast<std::size_t>(capacity)) + 1),
        slots_(borrow<std::int32_t>(Index{1} << bits_)) {
    std::fill_n(slots_.get(), Index{1} << bits_, -1);
  }

  // Where to write the key for the next call of `intern`.
  std::int32_t* draft() { return &keys[count * words_]; }

  RAINBOWX_INLINE std::int32_t intern() {
    const std::int32_t* key = draft();
    std::uint64_t hash = 0;
    for (Index i = 0; i < words_; ++i) {
      hash = (hash + static_cast<std::uint32_t>(key[i])) * 0x9e3779b97f4a7c15;
    }
    for (auto slot = hash >> (64 - bits_);; slot = (slot + 1) & ((Index{1} << bits_) - 1)) {
      const std::int32_t id = slots_[slot];
      if (id < 0) return slots_[slot] = static_cast<std::int32_t>(count++);
      std::int32_t difference = 0;
      for (Index i = 0; i < words_; ++i) difference |= key[i] ^ keys[id * words_ + i];
      if (!difference) return id;
    }
  }

  Buffer<std::int32_t> keys;
  Index count = 0;

 private:
  const Index words_;
  const int bits_;
  Buffer<std::int32_t> slots_;
};

// Copies the cell at `corner` as [channels, side, side]. A `kSide` of 0 stands for any other.
template <Index kSide, typename T>
RAINBOWX_INLINE inline void copy_cell(const Images images, Index any_side, const T* corner, T* to) {
  const Index side = kSide ? kSide : any_side;
  for (Index channel = 0; channel < images.channels; ++channel) {
    for (Index y = 0; y < side; ++y, to += side) {
      std::memcpy(to, corner + (channel * images.height + y) * images.width, side * sizeof(T));
    }
  }
}

// Marks the pixel columns in which a row of cells differs from that of the image before.
RAINBOWX_INLINE inline void find_changes(const Images images, Index side, const std::uint8_t* top,
                                         std::uint8_t* changes) {
  typedef std::uint8_t Bytes __attribute__((vector_size(16), aligned(1)));
  constexpr Index kStep = sizeof(Bytes);
  if (images.width < kStep) return void(std::fill_n(changes, images.width, 1));
  const Index image_size = images.channels * images.height * images.width;
  for (Index start = 0; start < images.width; start += kStep) {
    const Index x = std::min(start, images.width - kStep);
    Bytes changed = {};
    for (Index channel = 0; channel < images.channels; ++channel) {
      for (Index y = 0; y < side; ++y) {
        const std::uint8_t* at = top + (channel * images.height + y) * images.width + x;
        changed |=
            *reinterpret_cast<const Bytes*>(at) ^ *reinterpret_cast<const Bytes*>(at - image_size);
      }
    }
    *reinterpret_cast<Bytes*>(changes + x) = changed;
  }
}

// A cell's key is its pixels and, where a centre makes that matter, its place.
template <Index kSide>
void find_cells(int threads, const Images& images, Patches& patches) {
  const Index size = patches.cell_size, words = 1 + ceil_div(size, 4);
  const Index height = patches.height, width = patches.width, places = height * width;
  Interner interner(words, images.batch * places);
  const auto changes = borrow<std::uint8_t>(images.width);
  const auto centers = borrow<float>(images.center ? places * size : 0);
  for_each_task(1, images.batch * height, [&](Index strip) RAINBOWX_INLINE {
    const Index side = kSide ? kSide : patches.cell_side, image = strip / height,
                y = strip % height;
    const std::uint8_t* top =
        images.pixels + (image * images.channels * images.height + y * side) * images.width;
    std::int32_t* ids = &patches.ids[strip * width];
    if (image) find_changes(images, side, top, changes.get());
    for (Index x = 0; x < width; ++x) {
      if (image) {
        std::uint8_t changed = 0;
        for (Index i = 0; i < side; ++i) changed |= changes[x * side + i];
        ids[x] = ids[x - places];
        if (!changed) continue;
      } else if (images.center) {
        const float* corner = images.center + (y * images.width + x) * side;
        copy_cell<kSide>(images, side, corner, &centers[(y * width + x) * size]);
      }
      std::int32_t* key = interner.draft();
      key[0] = images.center ? static_cast<std::int32_t>(y * width + x) : 0;
      key[words - 1] = 0;
      copy_cell<kSide>(images, side, top + x * side, reinterpret_cast<std::uint8_t*>(key + 1));
      ids[x] = interner.intern();
    }
  });

  const Index padded = round_up(size, kChannelStep);
  patches.cell_count = interner.count;
  patches.cells = borrow<float>(interner.count * padded);
  for_each_run(threads, interner.count, 256, [&](Index begin, Index end) RAINBOWX_INLINE {
    const float scale = images.scale;
    for (Index cell = begin; cell < end; ++cell) {
      const std::int32_t* key = &interner.keys[cell * words];
      const auto* pixels = reinterpret_cast<const std::uint8_t*>(key + 1);
      float* __restrict to = &patches.cells[cell * padded];
      if (images.center) {
        const float* center = &centers[key[0] * size];
        for (Index i = 0; i < size; ++i) to[i] = (pixels[i] - center[i]) * scale;
      } else {
        for (Index i = 0; i < size; ++i) to[i] = pixels[i] * scale;
      }
      std::fill(to + size, to + padded, 0.0f);
    }
  });
}

// Moves `patches.ids` up by one layer, whose window is measured in the places below it.
Patches::Level find_fields(Patches& patches, Index below, Index kernel, Window window) {
  if (window.kernel == 1 && window.stride == 1) {
    auto sources = borrow<std::int32_t>(below);
    std::iota(sources.get(), sources.get() + below, 0);
    return {kernel, 1, below, std::move(sources)};
  }
  const Index height = (patches.height - window.kernel) / window.stride + 1;
  const Index width = (patches.width - window.kernel) / window.stride + 1;
  const Index taps = window.kernel * window.kernel;
  Interner interner(taps, patches.batch * height * width);
  auto ids = borrow<std::int32_t>(patches.batch * height * width);
  std::vector<Index> offsets(taps);
  for (Index tap = 0; tap < taps; ++tap) {
    offsets[tap] = tap / window.kernel * patches.width + tap % window.kernel;
  }
  for (Index strip = 0; strip < patches.batch * height; ++strip) {
    const Index top = strip / height * patches.height + strip % height * window.stride;
    for (Index x = 0; x < width; ++x) {
      const std::int32_t* corner = &patches.ids[top * patches.width + x * window.stride];
      std::int32_t* key = interner.draft();
      for (Index tap = 0; tap < taps; ++tap) key[tap] = corner[offsets[tap]];
      ids[strip * width + x] = interner.intern();
    }
  }
  patches.height = height, patches.width = width, patches.ids = std::move(ids);
  return {kernel, taps, interner.count, std::move(interner.keys)};
}

void check(const Images& images, const std::vector<Window>& windows) {
  if (windows.empty()) throw std::invalid_argument("there must be at least one window");
  if (images.batch * images.height * images.width > std::numeric_limits<std::int32_t>::max()) {
    throw std::invalid_argument("the batch has too many pixels");
  }
  Index side = std::min(images.height, images.width);
  for (const auto [kernel, stride] : windows) {
    if (kernel < 1 || stride < 1 || kernel > side) {
      throw std::invalid_argument("a window does not fit the images");
    }
    side = (side - kernel) / stride + 1;
  }
}

}  // namespace

Patches::Patches(int threads, const Images& images, const std::vector<Window>& windows)
    : batch(images.batch), channels(images.channels) {
  check(images, windows);
  cell_side = std::gcd(windows[0].kernel, windows[0].stride);
  cell_size = channels * cell_side * cell_side;
  height = images.height / cell_side, width = images.width / cell_side;
  ids = borrow<std::int32_t>(batch * height * width);
  const auto find = cell_side == 4 ? find_cells<4> : cell_side == 5 ? find_cells<5> : find_cells<0>;
  find(threads, images, *this);
  for (const auto [kernel, stride] : windows) {
    const Index unit = levels.empty() ? cell_side : 1;
    const Index below = levels.empty() ? cell_count : levels.back().count;
    levels.push_back(find_fields(*this, below, kernel, {kernel / unit, stride / unit}));
  }
}

}  // namespace rainbowx::kernels
