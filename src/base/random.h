#pragma once

#include <cstdint>

// Counter-based random numbers: each is a pure function of what it is for, so no thread or worker count can
// change it.

namespace shoal {

/// A bijection in which every input bit affects every output bit (SplitMix64's constants).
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

/// Keeps the numbers drawn for different purposes from one seed apart.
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
  kSearch
};

class Random {
 public:
  constexpr Random(std::uint64_t seed, Stream stream) : state_(mix(mix(seed) + static_cast<std::uint64_t>(stream))) {}

  /// An independent generator for each `index`.
  constexpr Random at(std::uint64_t index) const { return Random(bits(index)); }
  constexpr std::uint64_t bits(std::uint64_t index) const { return mix(state_ + (index + 1) * 0x9E3779B97F4A7C15ULL); }
  /// In [0, 1).
  constexpr double uniform(std::uint64_t index) const {
    return static_cast<double>(static_cast<std::int64_t>(bits(index) >> 11U)) * 0x1p-53;
  }
  /// In [-1, 1).
  constexpr float symmetric(std::uint64_t index) const {
    return static_cast<float>(static_cast<std::int32_t>(bits(index) >> 40U)) * 0x1p-23F - 1;
  }

 private:
  explicit constexpr Random(std::uint64_t state) : state_(state) {}
  std::uint64_t state_;
};

}  // namespace shoal
