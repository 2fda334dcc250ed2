#include "prepare/join_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/messages.h"
#include "base/text.h"
#include "data/names.h"
#include "data/padding.h"
#include "prepare/join_reader.h"

namespace shoal {
namespace {

using RankedEntries = std::vector<IndexBuilder::Ranked>;

/// Returns what rows of a log, from its row `first` on, add to one history. At a tie they keep the order of the log.
RankedEntries entries_of(const Joiner& joiner, std::size_t history, const Rows& rows, std::uint64_t first) {
  RankedEntries entries;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (const auto entry = joiner.entry_of(history, rows, row))
      entries.push_back({entry->key, entry->time, first + row, entry->value});
  }
  return entries;
}

/// Returns the schema with no other features than the histories and their items, and with only the labels that
/// decide which rows count.
Schema only_histories(Schema schema) {
  std::set<std::string> used;
  for (const History& history : schema.histories) used.insert({history.name, history.item});
  std::erase_if(schema.labels, [&](const Label& label) {
    return std::ranges::count(schema.histories, label.name, &History::condition) == 0;
  });
  for (const Label& label : schema.labels) used.insert(label.name);
  std::erase_if(schema.columns, [](const Column& column) { return column.origin == Column::Origin::kStep; });
  for (Column& column : schema.columns) {
    if (!used.contains(column.name)) column.role = Role::kIgnored;
  }
  return schema;
}

/// Returns only the tables and histories that a schema uses.
Joins used_by(const Schema& schema, Joins joins) {
  std::erase_if(joins.tables, [&](const JoinedTable& table) { return table.columns_in(schema).empty(); });
  std::erase_if(joins.histories, [&](const auto& each) { return schema.history_named(each.first) == nullptr; });
  return joins;
}

}  // namespace

JoinBuilder::JoinBuilder(const Schema& schema, const Joins* earlier, const PassContext& passes)
    : schema_(schema), passes_(passes), joins_(earlier != nullptr ? used_by(schema, *earlier) : Joins()) {
  for (const History& history : schema.histories) joins_.histories.try_emplace(history.name);
}

bool JoinBuilder::add_table(const JoinSource& source, Dictionary* ids) {
  const Sample sample = source.sample(schema_.revision);
  std::vector<std::string> names;
  for (const std::size_t column : source.joined_columns(sample)) names.push_back(sample.names[column]);
  const NameIndex header(names);
  std::set<std::size_t> columns;
  for (std::size_t i = 0; i < schema_.columns.size(); ++i) {
    const Column& column = schema_.columns[i];
    const bool is_there = header.find(column.name) || header.find(feature_of(column.name));
    if (column.origin == Column::Origin::kJoin && is_feature(column.role) && is_there) columns.insert(i);
  }
  std::erase_if(joins_.tables, [&](const JoinedTable& table) {
    const std::set<std::size_t> own = table.columns_in(schema_);
    if (!equal_ignoring_case(table.key, source.key)) {
      for (const std::size_t column : own) columns.erase(column);
      return false;
    }
    const bool is_replaced = std::ranges::any_of(own, [&](std::size_t column) { return columns.contains(column); });
    if (is_replaced) columns.insert(own.begin(), own.end());
    return is_replaced;
  });
  if (columns.empty()) return false;
  const JoinedTable& table = joins_.tables.emplace_back(
      read_joined_table(source, sample.names, schema_, {columns.begin(), columns.end()}, ids, passes_));
  inform(passes_.context,
         fmt::format("join     {} of {}, by {}", counted(table.index.size(), "row"), table.name, printable(table.key)));
  return true;
}

std::vector<IndexBuilder> JoinBuilder::index_builders() const {
  std::vector<IndexBuilder> builders;
  builders.reserve(schema_.histories.size());
  for (std::size_t i = 0; i < schema_.histories.size(); ++i)
    builders.emplace_back(passes_.limits, schema_.histories.size());
  return builders;
}

void JoinBuilder::merge(std::vector<IndexBuilder>& builders) {
  for (std::size_t i = 0; i < builders.size(); ++i) {
    throw_if_cancelled(passes_.context);
    SortedIndex& index = joins_.histories.at(schema_.histories[i].name);
    index = builders[i].finish(index);
  }
}

void JoinBuilder::add_log(const Source& log) {
  const Schema schema = only_histories(schema_);
  const Joins needed = used_by(schema, joins_);
  const Joiner joiner(schema, &needed, true);
  std::vector<IndexBuilder> builders = index_builders();
  Joiner::Misses misses;
  Rows rows;
  std::uint64_t first = 0;
  const ReadPlan plan{.schema = joiner.keyed_schema(),
                      .with_label = !schema.labels.empty(),
                      .threads = passes_.threads,
                      .omits_labels = schema.labels.size() < schema_.labels.size()};
  read_blocks(log, plan, passes_.context, [&](const Rows& block) {
    rows.reshape(block.shape(), 0);
    rows.append(block);
    joiner.fill_from_tables(rows, misses);
    for (std::size_t i = 0; i < builders.size(); ++i) {
      for (const IndexBuilder::Ranked& entry : entries_of(joiner, i, rows, first)) builders[i].add(entry);
    }
    first += rows.size();
  });
  joiner.warn_of(misses, first, log.name(), passes_.context);
  merge(builders);
}

void JoinBuilder::add_to_histories(const HostRows& rows, const Joiner& joiner) {
  const Hosts& hosts = passes_.hosts;
  const std::size_t size = rows.rows.size();
  const std::size_t step = std::ranges::min(hosts.join(std::vector{rows.rows.piece_rows()}));
  const std::size_t most = std::ranges::max(hosts.join(std::vector{size}));
  const bool needs_tables = std::ranges::any_of(schema_.histories, [&](const History& history) {
    return std::ranges::find(schema_.columns, history.item, &Column::name)->is_joined();
  });
  std::vector<IndexBuilder> builders = index_builders();
  Joiner::Misses misses;
  Rows piece;
  for (std::size_t at = 0; at < most; at += step) {
    throw_if_cancelled(passes_.context);
    rows.rows.read({std::min(at, size), std::min(at + step, size)}, piece);
    if (needs_tables) joiner.fill_from_tables(piece, misses);
    for (std::size_t i = 0; i < builders.size(); ++i) {
      for (const IndexBuilder::Ranked& entry : hosts.join(entries_of(joiner, i, piece, rows.first + at)))
        builders[i].add(entry);
    }
  }
  merge(builders);
}

void JoinBuilder::fill(HostRows& rows, const std::string& origin) {
  if (joins_or_null() == nullptr) return;
  const Joiner joiner(schema_, &joins_, true);
  if (!schema_.histories.empty()) add_to_histories(rows, joiner);

  RowShape shape = rows.rows.shape();
  shape.dense_width = schema_.shape().dense_width;
  shape.key_width = schema_.shape().key_width;
  RowStore filled(shape, passes_.limits);
  RowAppender appender(filled);
  Joiner::Misses total{.keys = std::vector<std::uint64_t>(joins_.tables.size())};
  // The stored rows do not have their lists yet, so their size says too little.
  const std::size_t piece_rows = std::min(rows.rows.piece_rows(), RowStore::piece_rows(padded_bytes(shape, schema_)));
  scan(rows.rows, piece_rows, passes_, [&](Rows& piece, std::size_t first) {
    Joiner::Misses misses;
    joiner.apply(piece, misses);
    const auto in_order = [&, misses, first] {
      total.add(misses);
      appender.reserve(piece.size());
      rows.rows.discard_before(first + piece.size());
    };
    return Continuation{in_order, [&, first] { appender.write(first, piece); }};
  });
  rows.rows = std::move(filled);
  joiner.warn_of({.keys = passes_.hosts.sum(total.keys)}, rows.total, origin, passes_.context);
}

void JoinBuilder::keep_latest() {
  for (auto& [name, index] : joins_.histories)
    index = index.latest(kept_items(std::ranges::find(schema_.columns, name, &Column::name)->slots), passes_.limits);
}

std::shared_ptr<const Joins> JoinBuilder::finish(const Schema& schema) const {
  if (schema.joined_features().empty()) return nullptr;
  joins_.throw_if_changed();
  return std::make_shared<const Joins>(used_by(schema, joins_));
}

std::shared_ptr<const Joins> updated_joins(const Schema& schema, const Joins* joins,
                                           const std::vector<JoinSource>& tables, const Source* log,
                                           const PassContext& passes) {
  JoinBuilder builder(schema, joins, passes);
  for (const JoinSource& table : tables) {
    std::vector<std::string> keys;
    for (const JoinedTable& own : joins != nullptr ? std::span(joins->tables) : std::span<const JoinedTable>())
      keys.push_back(own.key);
    if (!NameIndex(keys).find(table.key)) {
      throw InputError(format_message("{--join}: the model has no table with the key {}.{}", in_quotes(table.key),
                                      keys.empty() ? "" : " Its keys are " + listed(keys) + "."));
    }
    if (builder.add_table(table)) continue;
    throw InputError(format_message("{--join}: {} has none of the columns that the model joins by {}.",
                                    table.rows->name(), in_quotes(table.key)));
  }
  if (log != nullptr) {
    if (schema.histories.empty()) throw InputError(format_message("{--history-from}: the model has no history."));
    builder.keep_latest();
    builder.add_log(*log);
  }
  return builder.finish(schema);
}

}  // namespace shoal
