#pragma once

#include <pybind11/numpy.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "rainbowx/zeroed_memory.h"

namespace rainbowx {

// Makes new arrays in memory that earlier ones have given up, since touching fresh pages takes
// longer than filling them. A block comes back only once its array, and every view or tensor of
// it, is gone. Needs the GIL.
class Recycler {
 public:
  pybind11::array empty(const pybind11::dtype& dtype, const std::vector<pybind11::ssize_t>& shape) {
    std::size_t bytes = dtype.itemsize();
    for (const pybind11::ssize_t length : shape) bytes *= length;
    if (bytes < kLargeBytes) return {dtype, shape};
    auto loan = std::make_unique<Loan>(take(bytes), spare_);
    const pybind11::capsule owner(loan.get(), [](void* loan) { delete static_cast<Loan*>(loan); });
    return {dtype, shape, loan.release()->block.data(), owner};
  }

 private:
  // Below this, malloc keeps freed memory at hand itself.
  static constexpr std::size_t kLargeBytes = 1 << 17;
  static constexpr std::size_t kMaxSpare = 3;  // The stacks of one batch.

  using Blocks = std::vector<ZeroedMemory>;

  struct Loan {
    Loan(ZeroedMemory lent, std::weak_ptr<Blocks> from) : block(std::move(lent)), home(from) {}
    ~Loan() {
      const auto spare = home.lock();
      if (!spare) return;
      if (spare->size() == kMaxSpare) spare->erase(spare->begin());
      spare->push_back(std::move(block));
    }

    ZeroedMemory block;
    std::weak_ptr<Blocks> home;
  };

  ZeroedMemory take(std::size_t bytes) {
    spare_->reserve(kMaxSpare);  // So that giving a block back cannot fail.
    const auto found = std::ranges::find(*spare_, bytes, &ZeroedMemory::size);
    if (found == spare_->end()) return ZeroedMemory(bytes);
    ZeroedMemory block = std::move(*found);
    spare_->erase(found);
    return block;
  }

  std::shared_ptr<Blocks> spare_ = std::make_shared<Blocks>();
};

}  // namespace rainbowx
