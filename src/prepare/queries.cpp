#include "prepare/queries.h"

#include <bit>

#include "base/random.h"

namespace shoal {
namespace {

/// The keys of one validation row.
struct Choice {
  std::uint64_t query;
  std::uint64_t user;
  std::uint64_t item;
  std::uint64_t host;
  std::uint64_t row;
};

std::vector<Choice> choices_in(const Schema& schema, const RowStore& valid, const PassContext& passes) {
  const Field user = schema.id_of(Side::kUser);
  const Field item = schema.id_of(Side::kItem);
  std::vector<Choice> own;
  scan(valid, passes, [&](const Rows& piece, std::size_t first) {
    return [&, first, queries = query_keys(schema, piece)] {
      for (std::size_t row = 0; row < piece.size(); ++row) {
        if (!is_choice(item, piece, row)) continue;
        own.push_back(
            {queries[row], user.keys_in(piece, row)[0], item.keys_in(piece, row)[0], passes.hosts.self(), first + row});
      }
    };
  });
  return passes.hosts.join(own);
}

/// Returns the first row of each query, if it is on this host.
RowStore first_rows(const std::vector<Choice>& choices, const Schema& schema, const RowStore& valid,
                    const PassContext& passes) {
  RowShape shape = schema.shape();
  shape.grouped = true;
  RowStore firsts(shape, passes.limits);
  KeyIndex known;
  Rows row;
  for (const Choice& each : choices) {
    const std::size_t before = known.size();
    if (known.insert(each.query) < before || each.host != passes.hosts.self()) continue;
    valid.read({each.row, each.row + 1}, row);
    row.grouped = true;
    row.groups.resize(1);
    row.groups[0] = each.query;
    firsts.append(row);
  }
  return firsts;
}

}  // namespace

bool is_choice(const Field& item, const Rows& rows, std::size_t row) {
  return (!rows.weighted || rows.weights[row] > 0) && item.keys_in(rows, row)[0] != ColumnKeys(item.table).missing();
}

std::vector<std::uint64_t> query_keys(const Schema& schema, const Rows& rows) {
  std::vector<std::uint64_t> keys(rows.size());
  const auto add = [&](std::size_t row, std::uint64_t value) { keys[row] = mix(keys[row] + value + 1); };
  for (const Field& field : schema.fields()) {
    if (schema.columns[field.column].side != Side::kUser) continue;
    for_each_key(rows, field, add);
    for (std::size_t row = 0; row < rows.size(); ++row) add(row, 0);
  }
  for (const std::size_t place : schema.dense_places(Side::kUser)) {
    for (std::size_t row = 0; row < rows.size(); ++row)
      add(row, std::bit_cast<std::uint32_t>(rows.dense[row * rows.dense_width + place]));
  }
  return keys;
}

SetsByKey::SetsByKey(std::vector<Entry> entries) {
  std::ranges::sort(entries);
  entries.erase(std::unique(entries.begin(), entries.end()), entries.end());
  members_.reserve(entries.size());
  for (const auto [key, member] : entries) {
    if (keys_.insert(key) == starts_.size()) starts_.push_back(members_.size());
    members_.push_back(member);
  }
  starts_.push_back(members_.size());
}

std::span<const std::uint64_t> SetsByKey::of(std::uint64_t key) const {
  const std::uint32_t number = keys_.find(key);
  if (number == KeyIndex::kAbsent) return {};
  return std::span(members_).subspan(starts_[number], starts_[number + 1] - starts_[number]);
}

RetrievalData::RetrievalData(ItemCatalog items, const Schema& schema, const RowStore& train, RowStore& valid,
                             const PassContext& passes)
    : catalog(std::make_shared<const ItemCatalog>(std::move(items))), counts(catalog->size()) {
  const std::vector<Choice> choices = choices_in(schema, valid, passes);
  valid = first_rows(choices, schema, valid, passes);
  std::vector<SetsByKey::Entry> entries;
  KeyIndex users;
  for (const Choice& each : choices) {
    entries.push_back({each.query, each.item});
    users.insert(each.user);
  }
  relevant = SetsByKey(std::exchange(entries, {}));

  const Field user = schema.id_of(Side::kUser);
  const Field item = schema.id_of(Side::kItem);
  scan(train, passes, [&](const Rows& piece, std::size_t /*first*/) {
    return [&] {
      for (std::size_t row = 0; row < piece.size(); ++row) {
        const std::uint32_t number = catalog->ids.find(item.keys_in(piece, row)[0]);
        const std::uint64_t key = user.keys_in(piece, row)[0];
        ++counts.at(number);
        if (users.find(key) != KeyIndex::kAbsent) entries.push_back({key, number});
      }
    };
  });
  counts = passes.hosts.sum(counts);
  const SetsByKey of_users(passes.hosts.join(std::exchange(entries, {})));
  KeyIndex queries;
  for (const Choice& each : choices) {
    if (const std::size_t before = queries.size(); queries.insert(each.query) < before) continue;
    for (const std::uint64_t number : of_users.of(each.user)) {
      if (!std::ranges::binary_search(relevant.of(each.query), catalog->ids.keys()[number]))
        entries.push_back({each.query, number});
    }
  }
  seen = SetsByKey(std::move(entries));
}

}  // namespace shoal
