#pragma once

#include <cstdint>
#include <string>

#include "base/random.h"

namespace shoal {

/// Makes up the three tables of a shop as CSV text: its users, its items, and a log of what it showed to whom.
///
/// Each user has a favourite kind of item, which often follows from the age, and minds a high price as much as is usual
/// in the city. Each item has an appeal of its own. A row is a pure function of the seed and the row's number.
class ShopGenerator {
 public:
  static constexpr std::size_t kUsers = 2000;
  static constexpr std::size_t kItems = 1000;

  /// The log's `rows` are spread over four weeks, in the order of their times.
  ShopGenerator(std::uint64_t rows, std::uint64_t seed) : log_(Random(seed, Stream::kSynth).at(2)), rows_(rows) {}

  static void append_user(std::uint64_t index, std::string& text);
  static void append_item(std::uint64_t index, std::string& text);
  void append_event(std::uint64_t index, std::string& text) const;

 private:
  Random log_;
  std::uint64_t rows_;
};

}  // namespace shoal
