#include "state/parity.h"

#include <algorithm>
#include <functional>

#include "base/buffer.h"
#include "base/hash.h"
#include "base/range.h"

namespace shoal {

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

}  // namespace shoal
