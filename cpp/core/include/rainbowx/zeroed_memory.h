#pragma once

#include <cstddef>
#include <memory>

namespace rainbowx {

// Zeroed memory, aligned to a cache line. A large region comes straight from the operating system,
// becomes resident only as it is touched, and asks for huge pages, since random reads over
// gigabytes are otherwise bound by address translation.
class ZeroedMemory {
 public:
  explicit ZeroedMemory(std::size_t bytes);

  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(start_);
  }
  std::size_t size() const { return bytes_; }

 private:
  struct Release {
    std::size_t mapped_bytes;  // Zero for memory from the heap.
    void operator()(void* memory) const;
  };

  std::unique_ptr<void, Release> memory_;
  std::byte* start_;
  std::size_t bytes_;
};

}  // namespace rainbowx
