#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rainbowx {

static_assert(std::endian::native == std::endian::little, "Snapshots are little-endian.");

// A file descriptor that closes itself. Failures throw std::filesystem::filesystem_error.
class File {
 public:
  File(const std::filesystem::path& path, int flags, const std::filesystem::path& reported_path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  void write(std::span<const std::byte> bytes);
  // Reads fewer bytes than asked for only at the end of the file.
  std::size_t read(std::span<std::byte> bytes);
  // Throws errno's error if a system call returned a negative `result`.
  void check(long result) const;
  int descriptor() const { return descriptor_; }

 private:
  std::filesystem::path reported_path_;
  int descriptor_;
};

// Streams bytes into checksummed blocks. They go to a file beside `path`, which takes its place
// in `commit`; until then, whatever happens, `path` is untouched.
class SnapshotWriter {
 public:
  explicit SnapshotWriter(const std::filesystem::path& path);
  ~SnapshotWriter();

  void write(std::span<const std::byte> bytes);
  template <typename... T>
    requires(std::is_arithmetic_v<T> && ...)
  void put(const T&... values) {
    (write(std::as_bytes(std::span(&values, 1))), ...);
  }
  void commit();

 private:
  void flush();

  std::filesystem::path path_, partial_path_;
  File file_;
  std::vector<std::byte> block_;
  std::uint32_t checksum_ = 0;
  bool started_ = false, renamed_ = false;
};

// Hands out only bytes whose block has passed its checksum. Damage throws SnapshotError.
class SnapshotReader {
 public:
  explicit SnapshotReader(const std::filesystem::path& path);

  void read(std::span<std::byte> bytes);
  template <typename... T>
    requires(std::is_arithmetic_v<T> && ...)
  void get(T&... values) {
    (read(std::as_writable_bytes(std::span(&values, 1))), ...);
  }
  template <typename T>
  T get() {
    T value;
    get(value);
    return value;
  }

  // A 64-bit count: not negative, and far from overflowing.
  std::int64_t get_count();

  void expect(bool condition, const char* fault) const {
    if (!condition) reject(fault);
  }
  [[noreturn]] void reject(std::string_view fault) const;
  // Checks that the file ends here.
  void finish();

 private:
  void next_block();

  std::filesystem::path path_;
  File file_;
  std::vector<std::byte> block_;
  std::span<const std::byte> unread_;
  std::uint32_t checksum_ = 0;
};

}  // namespace rainbowx
