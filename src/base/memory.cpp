#include "base/memory.h"

#include <fast_float/fast_float.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <fstream>

#include "base/buffer.h"
#include "base/checks.h"
#include "base/cpu.h"
#include "base/system.h"

namespace shoal {
namespace {

std::optional<std::uint64_t> address_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return limit.rlim_cur;
}

}  // namespace

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::uint64_t physical_memory() { return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * page_size(); }

std::optional<std::uint64_t> address_space_left() {
  const std::optional<std::uint64_t> limit = address_limit();
  if (!limit) return std::nullopt;
  return *limit - std::min(*limit, std::uint64_t{os::mapped_pages() * page_size()});
}

void adapt_to_address_limit() {
  if (address_limit()) os::spare_address_space();
}

std::string address_limit_advice() {
  const std::optional<std::uint64_t> limit = address_limit();
  if (!limit) return "";
  return fmt::format(" The address space of the process is limited to {}: raise that limit, as with ulimit -v.",
                     in_bytes(*limit));
}

std::uint64_t available_memory(const std::filesystem::path& root) {
  std::uint64_t least = address_space_left().value_or(UINT64_MAX);
  std::ifstream facts(root / "proc/meminfo");
  if (!facts) least = std::min(least, physical_memory());
  for (std::string word; facts >> word;) {
    if (std::uint64_t kibibytes = 0; word == "MemAvailable:" && facts >> kibibytes)
      least = std::min(least, kibibytes << 10U);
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
  if (first < last) os::release_private_pages(start + (first - address), last - first);
}

std::uint64_t parse_bytes(std::string_view option, std::string_view text) {
  double amount = -1;
  const char* end = fast_float::from_chars(text.data(), text.data() + text.size(), amount).ptr;
  std::string unit = lower({end, text.data() + text.size()});
  std::erase(unit, ' ');
  const std::size_t power = unit.empty() ? 0 : std::string_view("bkmgt").find(unit[0]);
  const std::string rest = unit.empty() ? "" : unit.substr(1);
  const bool is_unit = power != std::string_view::npos && (rest.empty() || rest == "b" || rest == "ib");
  if (is_unit) amount *= std::pow(rest == "b" ? 1000 : 1024, power);
  require(is_unit && amount >= 0 && amount < 0x1p63, option, "a size such as 512MB or 2GiB", in_quotes(text));
  return static_cast<std::uint64_t>(amount);
}

}  // namespace shoal
