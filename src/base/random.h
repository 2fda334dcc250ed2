#pragma once

#include <cstdint>

namespace shoal {

/// Scrambles bits with a bijection in which every input bit affects every output bit (SplitMix64's constants).
constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ x >> 30U) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ x >> 27U) * 0x94D049BB133111EBULL;
  return x ^ x >> 31U;
}

constexpr std::uint64_t unmix(std::uint64_t x) {
  x = (x ^ x >> 31U ^ x >> 62U) * 0x319642B2D24D8EC3ULL;
  x = (x ^ x >> 27U ^ x >> 54U) * 0x96DE1B173F119089ULL;
  return x ^ x >> 30U ^ x >> 60U;
}
static_assert(unmix(mix(0x0123456789ABCDEF)) == 0x0123456789ABCDEF);

/// Names what random numbers are drawn for, so that one seed gives independent numbers for each purpose.
enum class Stream : std::uint8_t {
  kSplit = 1,
  kBlocks,
  kWindow,
  kLayers,
  kTable,
  kDropout,
  kSynth,
  kNegatives,
  kSample,
  kRounding,
  kImportance,
  kSearch,
  kCatalog
};

/// A counter-based random number generator. Each number is a pure function of the seed, the stream and an index, so it
/// does not depend on the order of the draws or on the number of threads and workers.
class Random {
 public:
  constexpr Random(std::uint64_t seed, Stream stream) : state_(mix(mix(seed) + static_cast<std::uint64_t>(stream))) {}

  /// Returns an independent generator for each `index`.
  constexpr Random at(std::uint64_t index) const { return Random(bits(index)); }
  constexpr std::uint64_t bits(std::uint64_t index) const { return mix(state_ + (index + 1) * 0x9E3779B97F4A7C15ULL); }
  /// Returns a number in [0, 1).
  constexpr double uniform(std::uint64_t index) const {
    return static_cast<double>(static_cast<std::int64_t>(bits(index) >> 11U)) * 0x1p-53;
  }
  /// Returns a number in [-1, 1).
  constexpr float symmetric(std::uint64_t index) const {
    return static_cast<float>(static_cast<std::int32_t>(bits(index) >> 40U)) * 0x1p-23F - 1;
  }

 private:
  explicit constexpr Random(std::uint64_t state) : state_(state) {}
  std::uint64_t state_;
};

}  // namespace shoal
