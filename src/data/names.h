#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

namespace shoal {

constexpr std::size_t kMostColumns = 100'000;

/// Finds a column by its name: exactly or, failing that, in another letter case.
class NameIndex {
 public:
  explicit NameIndex(std::span<const std::string> names);
  std::optional<std::size_t> find(const std::string& name) const;
  /// Finds a column in its exact letter case. Use it where the keys of a column's ids depend on its name.
  std::optional<std::size_t> find_exactly(const std::string& name) const;
  /// Finds a column as an option may name it: by its name, or else by its position from 1.
  std::optional<std::size_t> find_name_or_position(const std::string& name) const;

 private:
  std::size_t size_;
  std::unordered_map<std::string, std::size_t> exact_;
  std::unordered_map<std::string, std::size_t> folded_;
};

/// Names one element of a vector column. A vector is stored as the columns "name[0]", "name[1]" and so on.
struct VectorElement {
  static std::optional<VectorElement> of(std::string_view column);
  std::string column() const { return vector + "[" + std::to_string(index) + "]"; }

  std::string vector;
  std::size_t index = 0;
};

/// Returns the name of the vector that a column is an element of, or else the column's own name.
std::string feature_of(const std::string& column);

/// Returns the last word of a name in snake_case, camelCase or the like, in lower case.
std::string last_word(std::string_view name);

}  // namespace shoal
