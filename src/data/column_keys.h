#pragma once

#include <cstdint>
#include <string_view>

namespace shoal {

/// The keys of one sparse column.
class ColumnKeys {
 public:
  explicit ColumnKeys(std::string_view column_name);

  std::uint64_t of(std::string_view canonical) const;
  /// That of the number's text.
  std::uint64_t of_number(std::uint64_t number) const;
  /// Missing is an id like any other: the empty one.
  std::uint64_t missing() const { return missing_; }
  /// The row that rare and unseen ids share.
  std::uint64_t unknown() const { return seed_; }

 private:
  std::uint64_t seed_;
  std::uint64_t missing_;
};

/// The key in those slots of a multi-valued column that hold no id.
constexpr std::uint64_t kPadding = 0;

}  // namespace shoal
