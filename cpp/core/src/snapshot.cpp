#include "snapshot.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "rainbowx/snapshot_error.h"
#include "require.h"

namespace rainbowx {
namespace {

struct Header {
  std::array<char, 8> magic = {'R', 'B', 'X', 'R', 'P', 'L', 'A', 'Y'};
  std::uint32_t version = 1;
};

struct BlockHeader {
  std::uint32_t size;
  std::uint32_t checksum;  // Of every payload so far, so that blocks cannot be lost or swapped.
};

constexpr std::size_t kBlockBytes = 1 << 18;

template <typename T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

constexpr int kCrcStride = 16;
constexpr auto kCrcTables = [] {
  std::array<std::array<std::uint32_t, 256>, kCrcStride> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

// The CRC-32 of zlib, computed here so that the core depends on no library.
std::uint32_t crc32(std::span<const std::byte> bytes, std::uint32_t crc) {
  crc = ~crc;
  for (; bytes.size() >= kCrcStride; bytes = bytes.subspan(kCrcStride)) {
    std::uint32_t next = 0;
    for (int i = kCrcStride - 1; i >= 0; --i) {
      const std::uint8_t carried = i < 4 ? crc >> (8 * i) : 0;
      next ^= kCrcTables[kCrcStride - 1 - i][std::to_integer<int>(bytes[i]) ^ carried];
    }
    crc = next;
  }
  for (std::byte byte : bytes) {
    crc = (crc >> 8) ^ kCrcTables[0][(crc ^ std::to_integer<int>(byte)) & 0xFF];
  }
  return ~crc;
}

}  // namespace

File::File(const std::filesystem::path& path, int flags, const std::filesystem::path& reported_path)
    : reported_path_(reported_path), descriptor_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  check(descriptor_);
}

File::~File() { ::close(descriptor_); }

void File::check(long result) const {
  if (result >= 0) return;
  const std::error_code code(errno, std::generic_category());
  throw std::filesystem::filesystem_error("replay snapshot", reported_path_, code);
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    check(count);
    bytes = bytes.subspan(count);
  }
}

std::size_t File::read(std::span<std::byte> bytes) {
  std::size_t filled = 0;
  while (filled < bytes.size()) {
    const auto count = ::read(descriptor_, bytes.data() + filled, bytes.size() - filled);
    if (count < 0 && errno == EINTR) continue;
    check(count);
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

SnapshotWriter::SnapshotWriter(const std::filesystem::path& path)
    : path_(path),
      partial_path_(path.native() + ".partial"),
      file_(partial_path_, O_WRONLY | O_CREAT | O_NOFOLLOW, path) {
  // The partial file has a fixed name, so that killed saves do not pile up. The lock keeps two
  // running saves from both writing to it.
  struct stat opened, named;
  const bool locked = flock(file_.descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  file_.check(fstat(file_.descriptor(), &opened));
  if (!locked || stat(partial_path_.c_str(), &named) < 0 || named.st_ino != opened.st_ino) {
    throw std::filesystem::filesystem_error(
        "replay snapshot", path, std::make_error_code(std::errc::device_or_resource_busy));
  }
  file_.check(ftruncate(file_.descriptor(), 0));
  block_.reserve(kBlockBytes);
}

SnapshotWriter::~SnapshotWriter() {
  if (!renamed_) ::unlink(partial_path_.c_str());
}

void SnapshotWriter::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (block_.size() == kBlockBytes) flush();
    const auto part = bytes.first(std::min(bytes.size(), kBlockBytes - block_.size()));
    block_.insert(block_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
  }
}

void SnapshotWriter::flush() {
  if (Header header; !std::exchange(started_, true)) file_.write(bytes_of(header));
  checksum_ = crc32(block_, checksum_);
  BlockHeader header{static_cast<std::uint32_t>(block_.size()), checksum_};
  file_.write(bytes_of(header));
  file_.write(block_);
  block_.clear();
}

void SnapshotWriter::commit() {
  flush();
  file_.check(fsync(file_.descriptor()));
  file_.check(::rename(partial_path_.c_str(), path_.c_str()));
  renamed_ = true;
  const File folder(std::filesystem::absolute(path_).parent_path(), O_RDONLY, path_);
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(folder.descriptor()) < 0 && errno != EINVAL) folder.check(-1);
}

SnapshotReader::SnapshotReader(const std::filesystem::path& path)
    : path_(path), file_(path, O_RDONLY, path), block_(kBlockBytes) {
  Header header;
  const bool whole = file_.read(bytes_of(header)) == sizeof(header);
  require<SnapshotError>(whole && header.magic == Header().magic, "'", path.native(),
                         "' is damaged or is not a saved replay");
  require<SnapshotError>(header.version == Header().version, "'", path.native(),
                         "' has format version ", header.version, "; this release reads version ",
                         Header().version);
}

void SnapshotReader::reject(std::string_view fault) const {
  fail<SnapshotError>("'", path_.native(), "' is damaged: ", fault);
}

void SnapshotReader::next_block() {
  BlockHeader header;
  expect(file_.read(bytes_of(header)) == sizeof(header), "it ends early");
  expect(header.size > 0 && header.size <= kBlockBytes, "a block has an impossible size");
  const auto payload = std::span(block_).first(header.size);
  expect(file_.read(payload) == payload.size(), "it ends early");
  checksum_ = crc32(payload, checksum_);
  expect(checksum_ == header.checksum, "a checksum does not match");
  unread_ = payload;
}

void SnapshotReader::read(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    if (unread_.empty()) next_block();
    const std::size_t count = std::min(bytes.size(), unread_.size());
    std::memcpy(bytes.data(), unread_.data(), count);
    bytes = bytes.subspan(count);
    unread_ = unread_.subspan(count);
  }
}

std::int64_t SnapshotReader::get_count() {
  const auto count = get<std::uint64_t>();
  expect(count >> 62 == 0, "a count is out of range");
  return count;
}

void SnapshotReader::finish() {
  std::byte extra;
  expect(unread_.empty() && file_.read({&extra, 1}) == 0, "it goes on past its end");
}

}  // namespace rainbowx
