#pragma once

#include <cstddef>
#include <memory>

namespace rainbowx {

// Zeroed, page-aligned memory straight from the operating system. It becomes resident only as it
// is touched, and all of it goes back on destruction. Large regions ask for huge pages, since
// random reads over gigabytes are otherwise bound by address translation.
class ZeroedMemory {
 public:
  static constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

  explicit ZeroedMemory(std::size_t bytes);

  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(start_);
  }
  std::size_t size() const { return bytes_; }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(void* mapping) const;
  };

  std::unique_ptr<void, Unmap> mapping_;
  std::byte* start_;
  std::size_t bytes_;
};

}  // namespace rainbowx
