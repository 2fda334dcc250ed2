#pragma once

#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <vector>

#include "base/safetensors.h"
#include "base/wire.h"
#include "data/schema.h"
#include "prepare/sorted_index.h"

namespace shoal {

/// The encoded rows of a table of users or items, and the index that finds them by their keys.
struct JoinedTable {
  /// Returns the places of the columns that `schema` takes from this table.
  std::set<std::size_t> columns_in(const Schema& schema) const;

  std::string key;                 ///< This is the key's column in the data.
  std::vector<std::string> dense;  ///< These are the table's dense columns.
  std::vector<std::string> ids;    ///< These are its fields of one id.
  std::vector<std::string> lists;  ///< These are its multi-valued columns.
  SortedIndex index{};             ///< A value is where a row starts in `rows`. All times are 0.
  /// A row has its dense values, two in an integer, then its ids, and then the length and the ids of each list.
  IntegerArray rows{};
  std::string name = "the model's table";  ///< Messages call the table this. It is not stored.
};

/// Returns how many of each user's items a model keeps for a history of that length. It is twice as many, so that the
/// histories of the user's last `length` rows stay whole.
constexpr std::size_t kept_items(std::size_t length) { return 2 * length; }

/// All that a model looks up for a row besides its weights: joined tables, and each user's items. It never changes once
/// it is shared.
struct Joins {
  /// Describes the joins for a manifest. Their arrays are added to `tensors`, which borrow them.
  nlohmann::ordered_json to_json(std::vector<TensorView>& tensors) const;
  /// Reads what `to_json` gave. `tensor` finds an array by its name and its size.
  static Joins from_json(const nlohmann::ordered_json& json,
                         const std::function<IntegerArray(const std::string& name, std::size_t size)>& tensor);
  void write(Writer& message) const;
  static Joins read(Reader& message);

  /// Throws if the arrays are mapped from a model's file, and that was written over.
  void throw_if_changed() const {
    if (file) file->file().throw_if_changed();
  }

  std::vector<JoinedTable> tables;
  /// Each history, by its name, has an entry for each row that counts: the user's key, the time and the item's key.
  std::map<std::string, SortedIndex> histories;
  std::shared_ptr<const SafetensorsFile> file;
};

}  // namespace shoal
