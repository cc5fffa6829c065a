#pragma once

#include <cstdint>

#include "buffer.h"
#include "simd.h"

// Matrix products that skip the zeros of the left factor, of which ReLU leaves half or more. The
// right factor is made a panel at a time, in the first-level cache, and never exists whole.
namespace rainbowx::kernels {

inline constexpr Index kPanelDepth = 96;
inline constexpr Index kPanelWidth = 64;
inline constexpr Index kBandRows = 256;

// The left factors [members, rows, depth], as lists of nonzero entries.
class SparseRows {
 public:
  struct Entry {
    std::uint32_t offset;  // Of the panel's row that `value` multiplies.
    float value;
  };

  // The lists of up to kBandRows rows for one panel, back to back.
  struct Block {
    const Entry* entries;
    const std::int32_t* ends;
  };

  template <typename Read>
  SparseRows(int threads, Index members, Index rows, Index depth, const Read& read)
      : members(members),
        rows(rows),
        depth(depth),
        bands(ceil_div(rows, kBandRows)),
        slices(ceil_div(depth, kPanelDepth)),
        band_rows_(std::min(rows, kBandRows)),
        block_entries_(band_rows_ * std::min(depth, kPanelDepth)),
        entries_(borrow<Entry>(members * bands * slices * block_entries_)),
        ends_(borrow<std::int32_t>(members * bands * slices * band_rows_)) {
    for_each_task(threads, members * bands * slices, [&](Index index) RAINBOWX_INLINE {
      const Index member = index / slices / bands, top = index / slices % bands * kBandRows;
      const Index first = index % slices * kPanelDepth;
      const Index count = std::min(kPanelDepth, depth - first);
      Entry* const entries = &entries_[index * block_entries_];
      Index size = 0;
      for (Index row = top; row < std::min(rows, top + kBandRows); ++row) {
        const auto value_at = read(member, row);
#pragma GCC unroll 4
        for (Index k = 0; k < count; ++k) {
          const float value = value_at(first + k);
          entries[size] = {static_cast<std::uint32_t>(k * kPanelWidth), value};
          size += (__builtin_bit_cast(std::uint32_t, value) << 1) != 0;
        }
        ends_[index * band_rows_ + row - top] = static_cast<std::int32_t>(size);
      }
    });
  }

  Block block(Index member, Index band, Index slice) const {
    const Index index = (member * bands + band) * slices + slice;
    return {&entries_[index * block_entries_], &ends_[index * band_rows_]};
  }

  const Index members, rows, depth, bands, slices;

 private:
  const Index band_rows_, block_entries_;
  Buffer<Entry> entries_;
  Buffer<std::int32_t> ends_;
};

// The right factors: `mean`, plus `sigma` times the outer product of two noise vectors if given.
struct Factor {
  Index rows, columns;  // As stored, for each member.
  const float* mean;
  const float* sigma = nullptr;
  const float* noise = nullptr;  // [members, columns + rows]

  Factor of(Index member) const {
    if (!sigma) return {rows, columns, mean + member * rows * columns};
    return {rows, columns, mean + member * rows * columns, sigma + member * rows * columns,
            noise + member * (rows + columns)};
  }

  // Eight entries of a row, with zeros beyond the edges unless they are known to lie within.
  template <bool kWithin>
  RAINBOWX_INLINE Vec at(Index row, Index column) const {
    const Index index = row * columns + column;
    if (kWithin || (row < rows && column + kLanes <= columns)) {
      if (!sigma) return load(mean + index);
      return load(mean + index) +
             load(sigma + index) * (load(noise + column) * noise[columns + row]);
    }
    float edge[kLanes] = {};
    for (Index i = 0; row < rows && column + i < columns; ++i) {
      edge[i] = mean[index + i];
      if (sigma) edge[i] += sigma[index + i] * (noise[column + i] * noise[columns + row]);
    }
    return load(edge);
  }

  RAINBOWX_INLINE void prefetch(Index row, Index column, Index count) const {
    if (row >= rows) return;
    for (Index i = column; i < std::min(columns, column + count + 15); i += 16) {
      __builtin_prefetch(mean + row * columns + i, 0, 2);
      if (sigma) __builtin_prefetch(sigma + row * columns + i, 0, 2);
    }
  }
};

template <bool kTransposed, bool kWithin>
RAINBOWX_INLINE inline void fill_panel(const Factor right, Index first, Index count,
                                       Index left_edge, float* __restrict panel) {
  if constexpr (kTransposed) {
    for (Index n = 0; n < kPanelWidth; n += kLanes) {
      for (Index k = 0; k < count; k += kLanes) {
        Vec square[kLanes];
#pragma GCC unroll 8
        for (Index i = 0; i < kLanes; ++i) {
          square[i] = right.at<kWithin>(left_edge + n + i, first + k);
        }
        transpose(square);
#pragma GCC unroll 8
        for (Index i = 0; i < kLanes; ++i) store(panel + (k + i) * kPanelWidth + n, square[i]);
      }
    }
  } else {
    for (Index k = 0; k < count; ++k) {
      for (Index n = 0; n < kPanelWidth; n += kLanes) {
        store(panel + k * kPanelWidth + n, right.at<kWithin>(first + k, left_edge + n));
      }
    }
  }
}

// sums = (fresh ? 0 : sums) + one row's entries times the panel.
RAINBOWX_INLINE inline void accumulate(const SparseRows::Entry* entry, const SparseRows::Entry* end,
                                       const float* panel, bool fresh, float* sums) {
  constexpr Index kVectors = kPanelWidth / kLanes;
  Vec total[kVectors];
#pragma GCC unroll 8
  for (Index v = 0; v < kVectors; ++v) total[v] = fresh ? Vec{} : load(sums + v * kLanes);
  for (; entry != end; ++entry) {
    const float* row = panel + entry->offset;
#pragma GCC unroll 8
    for (Index v = 0; v < kVectors; ++v) total[v] += load(row + v * kLanes) * entry->value;
  }
#pragma GCC unroll 8
  for (Index v = 0; v < kVectors; ++v) store(sums + v * kLanes, total[v]);
}

// Hands left · right (or left · rightᵀ) to finish(member, row, column, sums, count) in pieces.
// The order of each sum is fixed, whatever the number of threads.
template <bool kTransposed, typename Finish>
void multiply(int threads, const SparseRows& left, const Factor& factors, const Finish& finish) {
  const Index width = kTransposed ? factors.rows : factors.columns;
  const Index strips = ceil_div(width, kPanelWidth);
  for_each_task(threads, left.members * left.bands * strips, [&](Index task) RAINBOWX_INLINE {
    alignas(64) float panel[kPanelDepth * kPanelWidth], sums[kBandRows * kPanelWidth];
    const Index member = task / strips / left.bands, band = task / strips % left.bands;
    const Index column = task % strips * kPanelWidth, top = band * kBandRows;
    const Index rows = std::min(kBandRows, left.rows - top);
    const Index share = ceil_div(kTransposed ? kPanelWidth : kPanelDepth, rows);
    const Factor right = factors.of(member);
    for (Index slice = 0; slice < left.slices; ++slice) {
      const Index first = slice * kPanelDepth, count = std::min(kPanelDepth, left.depth - first);
      if (column + kPanelWidth <= width && count % kLanes == 0) {
        fill_panel<kTransposed, true>(right, first, count, column, panel);
      } else {
        fill_panel<kTransposed, false>(right, first, count, column, panel);
      }
      const bool last = slice + 1 == left.slices;
      const Index next_first = last ? 0 : first + kPanelDepth;
      const Index next_column = last ? column + kPanelWidth : column;
      const auto [entries, ends] = left.block(member, band, slice);
      for (Index row = 0; row < rows; ++row) {
        // Each row fetches its share of the next panel, whose pieces are too short for the
        // hardware to foresee.
        for (Index i = row * share; i < (row + 1) * share; ++i) {
          if (kTransposed && i < kPanelWidth)
            right.prefetch(next_column + i, next_first, kPanelDepth);
          if (!kTransposed && i < kPanelDepth)
            right.prefetch(next_first + i, next_column, kPanelWidth);
        }
        float* const row_sums = left.slices == 1 ? sums : sums + row * kPanelWidth;
        accumulate(entries + (row ? ends[row - 1] : 0), entries + ends[row], panel, !slice,
                   row_sums);
        if (!last) continue;
        if (column + kPanelWidth <= width) {
          finish(member, top + row, column, row_sums, kPanelWidth);
        } else {
          finish(member, top + row, column, row_sums, width - column);
        }
      }
    }
  });
}

}  // namespace rainbowx::kernels
