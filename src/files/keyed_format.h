#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "files/text_format.h"
#include "shoal/message.h"

// This file serves the formats in which each row names its own columns: JSON Lines, libffm and Vowpal Wabbit's.

namespace shoal {

/// Hashes any string type alike, so that a map with string keys can be searched with a `string_view`.
struct TextHash {
  using is_transparent = void;
  std::size_t operator()(std::string_view text) const { return std::hash<std::string_view>()(text); }
};

/// Finds a column's position by its exact name, without a copy of the name.
using ColumnsByName = std::unordered_map<std::string, std::size_t, TextHash, std::equal_to<>>;

/// Collects the names that rows use but that are no columns, for one warning when the read ends. It keeps only the
/// first few in sorted order, which are the same with any number of threads. Any thread may add.
class UnknownNames {
 public:
  /// Adds unknown names on behalf of one thread. It takes the shared lock only for a name that could change the
  /// warning.
  class Local {
   public:
    /// If `shared` is null, nothing is noted.
    explicit Local(UnknownNames* shared) : shared_(shared) {}

    void add(std::string_view name);
    /// Notes a key that was read as a column whose name has another letter case.
    void add_spelling(std::string_view key, const std::string& column);

   private:
    UnknownNames* shared_;
    std::set<std::string, std::less<>> names_;
    std::optional<std::string> least_spelling_;
  };

  std::vector<Message> warnings(std::string_view origin) const;

 private:
  mutable std::mutex mutex_;
  std::set<std::string, std::less<>> names_;  ///< If there are more names than the warning shows, this holds one more.
  std::map<std::string, std::string, std::less<>> spellings_;
};

[[noreturn]] void throw_too_many_columns(std::string_view origin);

/// Shows the rows at the start of `file` to `survey`, which returns how many columns it has found so far, or throws a
/// `CellError` for a bad row. While new columns keep coming, it looks further into the file. It returns the text that
/// it went through, and throws if all rows there are bad.
TextChunk survey_columns(TextFile& file, const FormatHints& hints,
                         const std::function<std::size_t(std::string_view)>& survey);

/// Calls `use` with each row of `text`, and goes on if that throws a `CellError`. It stops when `use` returns false.
void for_each_line(TextChunk& text, const std::function<bool(std::string_view)>& use);

/// Returns how many rows to sample from a file with that many columns.
std::size_t rows_to_sample(std::size_t columns, const FormatHints& hints);

/// Fills the cells of `format`'s sample, whose columns are settled, from the first good rows of `text`. It throws if
/// all rows there are bad.
void sample_cells(TextFormat& format, TextChunk& text, const FormatHints& hints);

}  // namespace shoal
