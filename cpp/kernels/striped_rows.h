#pragma once

#include "rainbowx/buffer.h"
#include "sparse.h"

namespace rainbowx::kernels {

// A copy of a matrix, cut into strips of columns that serve as panels. The last is padded with
// zeros.
class StripedRows {
 public:
  StripedRows() = default;

  RAINBOWX_INLINE StripedRows(const float* matrix, Index rows, Index columns)
      : rows_(rows),
        spans_(ceil_div(rows, kSpan)),
        values_(borrow<float>(round_up(columns, kSpan) * rows)),
        masks_(borrow<Mask>(ceil_div(columns, kSpan) * spans_)) {
    std::fill_n(masks_.get(), ceil_div(columns, kSpan) * spans_, 0);
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; column += kSpan) {
        const Index count = columns - column, width = strip_width(count);
        const float* from = matrix + row * columns + column;
        float* to = &values_[column * rows + row * width];
        for (Index i = 0; i < width; i += kLanes) store(to + i, load_first(from + i, count - i));
        masks_[column / kSpan * spans_ + row / kSpan] |= Mask{nonzeros(to, width) != 0}
                                                         << row % kSpan;
      }
    }
  }

  // [rows, strip_width(columns - column)]
  const float* strip(Index column) const { return &values_[column * rows_]; }

  // Among the kSpan rows of `span`, those that are not all zero in a strip.
  Mask nonzero_rows(Index column, Index span) const {
    return masks_[column / kSpan * spans_ + span];
  }

 private:
  Index rows_ = 0, spans_ = 0;
  Buffer<float> values_;
  Buffer<Mask> masks_;
};

}  // namespace rainbowx::kernels
