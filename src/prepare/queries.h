#pragma once

#include "prepare/item_catalog.h"

// A *query* is a user with one set of values in the user's columns. Rows that agree in all of those get the same top
// items, so they are ranked once, and measured together.

namespace shoal {

/// Returns whether a row of a log says that its user chose an `item`, which it does unless it lacks that or any weight.
bool is_choice(const Field& item, const Rows& rows, std::size_t row);

/// Returns a hash of the user's columns for each row.
std::vector<std::uint64_t> query_keys(const Schema& schema, const Rows& rows);

/// Holds a sorted set of numbers for each of some keys.
class SetsByKey {
 public:
  /// One member of a key's set.
  struct Entry {
    auto operator<=>(const Entry&) const = default;

    std::uint64_t key;
    std::uint64_t member;
  };

  SetsByKey() = default;
  explicit SetsByKey(std::vector<Entry> entries);

  std::span<const std::uint64_t> of(std::uint64_t key) const;

 private:
  KeyIndex keys_;
  std::vector<std::size_t> starts_;
  std::vector<std::uint64_t> members_;
};

/// What a run that trains a retrieval model knows besides its rows. All hosts have the same.
struct RetrievalData {
  /// Counts the items of the preprocessed `train`, and replaces `valid` with a row for each query. The `groups` of
  /// those have the queries' keys. The hosts call it together.
  RetrievalData(ItemCatalog items, const Schema& schema, const RowStore& train, RowStore& valid,
                const PassContext& passes);

  std::shared_ptr<const ItemCatalog> catalog;
  std::vector<std::uint64_t> counts;  ///< Each item is in so many of this run's training rows.
  SetsByKey relevant;                 ///< These are the keys of the items in each query's validation rows.
  /// These are the numbers of the items in the training rows of each query's user, but for the `relevant` ones.
  SetsByKey seen;
};

}  // namespace shoal
