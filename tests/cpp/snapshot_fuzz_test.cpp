// Mutates saved replays and repairs their checksums, so that the damage reaches the parser. A file
// must be refused, or else give a replay that works. Arguments give a time in seconds and a seed.

#include <sys/resource.h>

#include <chrono>
#include <fstream>
#include <random>
#include <string>

#include "replay_driver.h"

using namespace rainbowx;

namespace {

constexpr const char* kPath = "snapshot_fuzz_test.replay";
constexpr std::size_t kSizeAt = 12, kChecksumAt = 16, kPayloadAt = 20;

std::mt19937_64 generator;

std::string saved(const ReplaySettings& settings, int steps) {
  Replay replay(settings);
  for (int step = 0; step < steps; ++step) {
    for (int env = 0; env < settings.envs; ++env) Script{settings}.add(replay, env, step);
  }
  replay.save(kPath);
  std::ifstream file(kPath, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void mutate(std::string& file) {
  if (file.size() < kPayloadAt + 16) return;
  const auto place = [&] { return kPayloadAt + generator() % (file.size() - kPayloadAt - 7); };
  const std::size_t at = place();
  std::uint64_t number;
  std::memcpy(&number, &file[at], sizeof(number));
  switch (generator() % 8) {
    case 0:
      file.erase(at, generator() % 40);
      return;
    case 1:
      file.insert(at, file.substr(place(), generator() % 40));
      return;
    case 2:
      std::memcpy(&number, &file[place()], sizeof(number));
      break;
    case 3:
      number = (std::uint64_t{1} << generator() % 64) - generator() % 3;
      break;
    case 4:
      number ^= std::uint64_t{1} << generator() % 64;
      break;
    default:
      number += generator() % 9 - 4;
  }
  std::memcpy(&file[at], &number, sizeof(number));
}

void repair_checksum(std::string& file) {
  const std::uint32_t size = file.size() - kPayloadAt;
  std::uint32_t crc = ~0u;
  for (unsigned char byte : std::string_view(file).substr(kPayloadAt)) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
  }
  crc = ~crc;
  std::memcpy(&file[kSizeAt], &size, sizeof(size));
  std::memcpy(&file[kChecksumAt], &crc, sizeof(crc));
}

void write(const std::string& file) {
  std::filesystem::remove(kPath);  // Some file systems sync a file that is overwritten.
  std::ofstream(kPath, std::ios::binary) << file;
}

void use(Replay& replay) {
  const ReplaySettings& settings = replay.settings();
  if (settings.history * settings.frame_bytes > 1 << 16) return;
  Batch batch(settings, 12);
  for (int step = 0; step < 16; ++step) {
    if (step % 8 == 0 && replay.sampleable()) batch.draw(replay);
    Script{settings}.add(replay, step % settings.envs, step);
  }
  CHECK(Replay(replay).size() == replay.size());
}

}  // namespace

int main(int argc, char** argv) {
  const std::chrono::seconds time_limit(argc > 1 ? std::stoi(argv[1]) : 0);
  const auto deadline = std::chrono::steady_clock::now() + time_limit;
  if (argc > 2) generator.seed(std::stoull(argv[2]));
  const std::string originals[] = {
      saved({.capacity = 4, .frame_bytes = 1, .history = 1}, 0),
      saved({.capacity = 9, .frame_bytes = 3, .envs = 3, .history = 2, .members = 2}, 5),
      saved({.capacity = 12, .frame_bytes = 67, .envs = 2, .label = "label"}, 17),
      saved(
          {.capacity = 3, .frame_bytes = 300, .n_step = 1, .members = 3, .member_probability = .5},
          9),
  };
  std::string last_loaded = originals[0];
  int rounds = 0, loaded = 0;
  for (; rounds < 10'000 || std::chrono::steady_clock::now() < deadline; ++rounds) {
    // Damage builds up in a file for as long as it still loads.
    std::string file = generator() % 2 ? last_loaded : originals[rounds % std::size(originals)];
    for (int count = 1 + generator() % 3; count > 0; --count) mutate(file);
    repair_checksum(file);
    if (generator() % 32 == 0) file[generator() % kPayloadAt] ^= 1 << generator() % 8;
    if (generator() % 32 == 0) file.resize(generator() % (file.size() + 9));
    write(file);
    if (throws<SnapshotError>([] { use(*Replay::load(kPath)); })) continue;
    last_loaded = file;
    ++loaded;
  }
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  usage.ru_maxrss /= 1024;
#endif
  const long peak_mib = usage.ru_maxrss / 1024;
  std::printf("%d of %d files loaded, in at most %ld MiB\n", loaded, rounds, peak_mib);
  CHECK(loaded > rounds / 20 && loaded < rounds);
  CHECK(peak_mib < 1024);  // Most of it is freed memory that the address sanitizer holds back.
}
