#pragma once

#include <cstdint>
#include <string_view>

namespace shoal {

/// Hashes the ids of one sparse column to the 64-bit keys of an embedding table. The column's name seeds the hash.
class ColumnKeys {
 public:
  explicit ColumnKeys(std::string_view column_name);

  std::uint64_t of(std::string_view canonical) const;
  /// Returns the key of a number's decimal text.
  std::uint64_t of_number(std::uint64_t number) const;
  /// Returns the key of a missing cell, which is an id like any other: the empty one.
  std::uint64_t missing() const { return missing_; }
  /// Returns the key of the row that rare and unseen ids share.
  std::uint64_t unknown() const { return seed_; }

 private:
  std::uint64_t seed_;
  std::uint64_t missing_;
};

}  // namespace shoal
