#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Tools write booleans and timestamps in several ways. A column of such ids reads all those ways as one.

namespace shoal {

class MissingValues;

/// Says which of several equivalent spellings the ids of a column are rewritten to before they are hashed.
enum class Spelling : std::uint8_t {
  kAsWritten,
  kTrueFalse,  ///< 1 is the id "true", and 0 is "false".
  kOneZero,    ///< "true" is the id "1", and "false" is "0".
  kTimestamp,  ///< An ISO 8601 timestamp is the id of its time in UTC, such as "2024-01-02 03:04:05.6".
};

/// Returns the names that model.json uses, in the order of the enumerators.
const std::vector<std::string>& spelling_names();

/// Returns the spelling that suits all ids in a column's first cells. A column of lists has a `delimiter`.
Spelling guess_spelling(std::span<const std::string> cells, const MissingValues& missing,
                        std::optional<char> delimiter = std::nullopt);

/// Returns a canonical id in the column's spelling. The result may point into `scratch`.
std::string_view respell(Spelling spelling, std::string_view canonical, std::string& scratch);

}  // namespace shoal
