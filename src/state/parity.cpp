#include "state/parity.h"

#include <algorithm>
#include <functional>

#include "base/atomic_files.h"
#include "base/buffer.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/range.h"
#include "base/text.h"

namespace shoal {
namespace {

/// Writes and syncs the first `bytes` bytes of the parity of `sources`. Returns the checksum of what it read of each.
std::vector<std::uint64_t> write_parity(std::span<const fs::path> sources, std::uint64_t bytes, File target) {
  constexpr std::uint64_t kStripeBytes = 1U << 20U;
  const std::size_t words = divide_up(std::min(bytes, kStripeBytes), sizeof(std::uint64_t));
  Buffer<std::uint64_t> parity(words);
  Buffer<std::uint64_t> stripe(words);
  const std::span stripe_bytes(reinterpret_cast<char*>(stripe.data()), words * sizeof(std::uint64_t));
  std::vector<Checksum> checksums(sources.size());
  for (std::uint64_t start = 0; start < bytes; start += kStripeBytes) {
    const std::size_t size = std::min(bytes - start, kStripeBytes);
    std::ranges::fill(parity, 0);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      // A large table has more pages than a process may keep open.
      const std::size_t read = File::open(sources[i]).read_at(start, stripe_bytes.first(size));
      checksums[i].add({stripe_bytes.data(), read});
      std::ranges::fill(stripe_bytes.subspan(read), 0);
      std::ranges::transform(parity, stripe, parity.begin(), std::bit_xor());
    }
    target.write({reinterpret_cast<const char*>(parity.data()), size});
  }
  target.sync();
  std::vector<std::uint64_t> values(sources.size());
  std::ranges::transform(checksums, values.begin(), &Checksum::value);
  return values;
}

}  // namespace

std::string parity_name(const std::string& name, std::size_t host) {
  if (fs::path(name).filename() == kStatisticsFile) return fs::path(kStatisticsFile).replace_extension(".parity");
  const std::size_t slash = name.find('/');
  const std::string own = slash != std::string::npos && host > 0 ? "-" + std::to_string(host) : "";
  return fs::path(name.substr(0, slash) + own).replace_extension(".parity");
}

std::string kind_of(const std::string& name) {
  const std::string parity = parity_name(name);
  return parity.substr(0, parity.find('-'));
}

void run_file_task(FileTask& task, const fs::path& folder, const fs::path& shown_folder) {
  std::vector<fs::path> paths;
  std::uint64_t most_bytes = 0;
  for (const std::string& name : task.names) {
    most_bytes = std::max(most_bytes, File::open(paths.emplace_back(folder / name)).size());
    if (task.parity.empty()) task.checksums.push_back(checksum_of_file(paths.back()));
  }
  if (!task.parity.empty())
    task.checksums = write_parity(paths, most_bytes, File::create(folder / task.parity, shown_folder / task.parity));
}

bool rebuild_from_parity(const fs::path& folder, const Json& parities, const std::string& name, const Json& checksum) {
  for (const auto& [parity, sizes] : parities.items()) {
    if (!sizes.contains(name)) continue;
    std::vector<fs::path> sources = {folder / parity};
    for (const auto& [other, size] : sizes.items()) {
      if (other != name) sources.push_back(folder / other);
    }
    try {
      // The damaged file is replaced, not written to, because it has other names, perhaps in a model's folder.
      StagedPath staged(folder / name);
      write_parity(sources, std::min(sizes[name].get<std::uint64_t>(), File::open(sources[0]).size()),
                   File::create(staged.path(), folder / name));
      if (checksum != in_hex(checksum_of_file(staged.path()))) return false;
      staged.commit();
      return true;
    } catch (const Error&) {
      return false;
    }
  }
  return false;
}

}  // namespace shoal
