#include "prepare/item_catalog.h"

#include <numeric>

namespace shoal {
namespace {

/// Collects the last row of each item, and adds up its counts.
class LastRows {
 public:
  explicit LastRows(const Schema& schema) : id_(schema.id_of(Side::kItem)), rows_(schema.shape()) {}

  /// `count_of(row)` is added to the count of the row's item.
  template <typename CountOf>
  void add(const Rows& rows, const CountOf& count_of) {
    const std::uint64_t missing = ColumnKeys(id_.table).missing();
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::uint64_t key = id_.keys_in(rows, row)[0];
      if (key == missing) continue;
      const std::uint32_t number = numbers_.insert(key);
      if (number == counts_.size()) {
        counts_.push_back(0);
        rows_.append(rows, row);
      } else {
        replace(number, rows, row);
      }
      counts_[number] += count_of(row);
    }
  }

  /// Adds the rows of all hosts, in their order. Each counts as `count`.
  void add_hosts(const Schema& schema, const RowStore& store, std::uint64_t count, const PassContext& passes) {
    LastRows own(schema);
    scan(store, passes, [&](Rows& piece, std::size_t /*first*/) {
      clear_side(schema, Side::kUser, piece);
      return [&] { own.add(piece, [count](std::size_t /*row*/) { return count; }); };
    });
    Writer message;
    own.rows_.write(message.put_array(own.counts_));
    for (const std::string& each : passes.hosts.all_gather(message.bytes())) {
      Reader items(each);
      const std::span<const std::uint64_t> counts = items.array<std::uint64_t>();
      Rows theirs(rows_.shape());
      theirs.append(items);
      add(theirs, [&](std::size_t row) { return counts[row]; });
    }
  }

  ItemCatalog sorted(const Dictionary& ids) const {
    const std::span<const std::uint64_t> keys = numbers_.keys();
    std::vector<std::size_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(~counts_[i], keys[i]); });
    ItemCatalog catalog{.rows = Rows(rows_.shape())};
    for (const std::size_t i : order) {
      const std::uint32_t known = ids.find(keys[i]);
      catalog.ids.add(keys[i], known != KeyIndex::kAbsent ? ids.text(known) : "");
      catalog.counts.push_back(counts_[i]);
      catalog.rows.append(rows_, i);
    }
    return catalog;
  }

 private:
  /// Each copy of a list takes new memory, so lists are copied only if one of them has changed.
  void replace(std::size_t number, const Rows& rows, std::size_t row) {
    for (std::size_t i = 0; i < rows.list_width; ++i) {
      if (!std::ranges::equal(rows_.list(number, i), rows.list(row, i))) return rows_.copy_row(number, rows, row);
    }
    std::copy_n(rows.dense.data() + row * rows.dense_width, rows.dense_width,
                rows_.dense.data() + number * rows.dense_width);
    std::copy_n(rows.keys.data() + row * rows.key_width, rows.key_width, rows_.keys.data() + number * rows.key_width);
  }

  Field id_;
  KeyIndex numbers_;
  std::vector<std::uint64_t> counts_;
  Rows rows_;
};

}  // namespace

ItemCatalog ItemCatalog::collect(const Schema& schema, const RowStore& train, const RowStore& valid,
                                 const ItemCatalog* earlier, const Dictionary* ids, const PassContext& passes) {
  LastRows all(schema);
  if (earlier != nullptr) all.add(earlier->rows, [&](std::size_t row) { return earlier->counts[row]; });
  all.add_hosts(schema, valid, 0, passes);
  all.add_hosts(schema, train, 1, passes);
  if (earlier == nullptr) return all.sorted(ids != nullptr ? *ids : Dictionary());
  Dictionary texts = earlier->ids;
  if (ids != nullptr) texts.add(*ids);
  return all.sorted(texts);
}

void clear_side(const Schema& schema, Side side, Rows& rows) {
  for (const Field& field : schema.fields()) {
    if (schema.columns[field.column].side != side) continue;
    const std::uint64_t missing = ColumnKeys(field.table).missing();
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (field.is_list()) rows.lists[row * rows.list_width + field.index].size = 1;
      field.keys_in(rows, row)[0] = missing;
    }
  }
  for (const std::size_t place : schema.dense_places(side)) {
    for (std::size_t row = 0; row < rows.size(); ++row) rows.dense[row * rows.dense_width + place] = 0;
  }
}

}  // namespace shoal
