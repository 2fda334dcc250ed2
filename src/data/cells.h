#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

// These functions say what the text of a cell means. Every source reads cells through them, and saved models depend on
// them.

namespace shoal {

constexpr bool is_letter(char c) { return lower(c) >= 'a' && lower(c) <= 'z'; }

/// Returns a cell without the spaces, tabs and carriage returns around it.
[[gnu::always_inline]] inline std::string_view trim(std::string_view cell) {
  if (cell.empty() || (cell.front() > ' ' && cell.back() > ' ')) return cell;
  const auto is_space = [](char c) { return c == ' ' || c == '\r' || c == '\t'; };
  while (!cell.empty() && is_space(cell.front())) cell.remove_prefix(1);
  while (!cell.empty() && is_space(cell.back())) cell.remove_suffix(1);
  return cell;
}

/// Recognizes an empty cell and the given spellings of "missing", in any letter case.
class MissingValues {
 public:
  explicit MissingValues(std::vector<std::string> spellings);

  [[gnu::always_inline]] bool contains(std::string_view trimmed) const {
    if (trimmed.empty()) return true;
    return (lengths_[static_cast<unsigned char>(trimmed[0])] >> (trimmed.size() % 64) & 1U) != 0 && matches(trimmed);
  }
  /// Returns the id that a cell holds, trimmed and canonical, or an empty text if the cell is missing.
  std::string_view id_of(std::string_view cell) const;

 private:
  bool matches(std::string_view trimmed) const;

  std::vector<std::string> spellings_;
  /// For each first byte, this has a bit for each length that a spelling has. It rules out nearly every cell.
  std::array<std::uint64_t, 256> lengths_{};
};

/// Parses a decimal number, or infinity or NaN by name.
std::optional<double> parse_number(std::string_view trimmed);

/// Returns 1 for 1, true or yes; 0 for 0, false or no; and -1 for -1.
std::optional<int> parse_label(std::string_view trimmed);

/// Returns a label that is a word without the full stop that some files put after it.
inline std::string_view bare_word(std::string_view trimmed) {
  return trimmed.size() > 1 && trimmed.ends_with('.') ? trimmed.substr(0, trimmed.size() - 1) : trimmed;
}

/// Does the work of `canonical_id` for text that ends in "0".
std::string_view without_trailing_zeros(std::string_view trimmed);

/// Returns the spelling under which an id is hashed. An id is its text, so "007" is not "7" and "1e5" is not "100000".
/// The exceptions are what libraries spell in their own ways: "7.0" is "7", "True" is "true", and "2024-01-02
/// 00:00:00.000" is "2024-01-02".
[[gnu::always_inline]] inline std::string_view canonical_id(std::string_view trimmed) {
  if (trimmed == "True" || trimmed == "TRUE") return "true";
  if (trimmed == "False" || trimmed == "FALSE") return "false";
  return trimmed.ends_with('0') ? without_trailing_zeros(trimmed) : trimmed;
}

}  // namespace shoal
