#include "base/memory.h"

#include <sys/mman.h>

#include <charconv>
#include <cmath>
#include <fstream>

#include "base/buffer.h"
#include "base/checks.h"
#include "base/cpu.h"

namespace shoal {

std::uint64_t available_memory(const std::filesystem::path& root) {
  std::uint64_t least = UINT64_MAX;
  std::ifstream facts(root / "proc/meminfo");
  for (std::string word; facts >> word;) {
    if (std::uint64_t kibibytes = 0; word == "MemAvailable:" && facts >> kibibytes) least = kibibytes << 10U;
  }
  for (const std::filesystem::path& folder : cgroup_folders("memory", root)) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (std::uint64_t limit = 0; std::ifstream(folder / name) >> limit) least = std::min(least, limit);
    }
  }
  return least;
}

void release_pages(char* start, Range bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  const std::uintptr_t first = round_up(address + bytes.begin, kHugePage);
  const std::uintptr_t last = (address + bytes.end) / kHugePage * kHugePage;
  if (first < last) madvise(start + (first - address), last - first, MADV_DONTNEED);
}

std::uint64_t parse_bytes(std::string_view option, std::string_view text) {
  double amount = -1;
  const char* end = std::from_chars(text.begin(), text.end(), amount).ptr;
  std::string unit = lower({end, text.end()});
  std::erase(unit, ' ');
  const std::size_t power = unit.empty() ? 0 : std::string_view("bkmgt").find(unit[0]);
  const std::string rest = unit.empty() ? "" : unit.substr(1);
  const bool is_unit = power != std::string_view::npos && (rest.empty() || rest == "b" || rest == "ib");
  if (is_unit) amount *= std::pow(rest == "b" ? 1000 : 1024, power);
  require(is_unit && amount >= 0 && amount < 0x1p63, option, "a size such as 512MB or 2GiB", in_quotes(text));
  return static_cast<std::uint64_t>(amount);
}

}  // namespace shoal
