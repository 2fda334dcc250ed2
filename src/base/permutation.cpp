#include "base/permutation.h"

#include <algorithm>
#include <array>
#include <utility>

namespace shoal {
namespace {

constexpr unsigned kRounds = 6;

}  // namespace

Permutation::Permutation(std::uint64_t size, Random random) : size_(size), random_(random) {
  while (half_bits_ < 32 && (1ULL << (2 * half_bits_)) < size) ++half_bits_;
}

void Permutation::run_round(unsigned round, std::span<std::uint64_t> values) const {
  const std::uint64_t mask = (1ULL << half_bits_) - 1;
  const unsigned changed = round % 2 == 0 ? half_bits_ : 0;
  const unsigned other = half_bits_ - changed;
  const Random random = random_;
  for (std::uint64_t& value : values)
    value ^= (random.bits((value >> other & mask) * kRounds + round) & mask) << changed;
}

void Permutation::walk(std::span<std::uint64_t> indices, bool is_inverse) const {
  // Each index is a long chain of products. Taken round by round, many of those overlap.
  constexpr std::size_t kAtOnce = 64;
  std::array<std::uint64_t, kAtOnce> values;
  std::array<std::size_t, kAtOnce> places;
  for (std::size_t first = 0; first < indices.size(); first += kAtOnce) {
    std::size_t count = std::min(kAtOnce, indices.size() - first);
    for (std::size_t i = 0; i < count; ++i) values[i] = indices[places[i] = first + i];
    for (std::size_t kept = 0; count > 0; count = std::exchange(kept, 0)) {
      for (unsigned round = 0; round < kRounds; ++round)
        run_round(is_inverse ? kRounds - 1 - round : round, {values.data(), count});
      for (std::size_t i = 0; i < count; ++i) {
        const std::uint64_t value = values[i];
        indices[places[i]] = values[kept] = value;
        places[kept] = places[i];
        kept += value >= size_ ? 1 : 0;
      }
    }
  }
}

}  // namespace shoal
