#include "prepare/join_reader.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "base/hash.h"
#include "base/messages.h"
#include "base/text.h"
#include "data/encoder.h"
#include "data/names.h"
#include "prepare/joiner.h"

namespace shoal {
namespace {

/// Returns the schema of the table alone, whose last single id is the key.
Schema schema_of_table(const JoinSource& source, const std::vector<std::string>& header, const Column& key,
                       const Schema& schema, const std::vector<std::size_t>& columns) {
  Schema own{.na = schema.na, .revision = schema.revision};
  std::vector<std::string> used;
  for (const std::size_t column : columns) {
    own.columns.emplace_back(schema.columns[column]).origin = Column::Origin::kFile;
    used.insert(used.end(), {own.columns.back().name, feature_of(own.columns.back().name)});
  }
  const NameIndex is_used(used);
  for (const std::string& name : header) {
    if (!is_used.find(name)) own.columns.push_back({.name = name});
  }
  own.columns.emplace_back(Joiner::key_of(key)).name = source.own_key;
  return own;
}

std::uint64_t key_in(const Rows& block, std::size_t row) { return block.keys[(row + 1) * block.key_width - 1]; }

void write_record(const Rows& block, std::size_t row, std::vector<std::uint64_t>& floats, IntegerArrayWriter& writer) {
  floats.assign(divide_up(block.dense_width, 2), 0);
  if (!floats.empty())
    std::memcpy(floats.data(), &block.dense[row * block.dense_width], block.dense_width * sizeof(float));
  writer.add(floats);
  writer.add({&block.keys[row * block.key_width], block.key_width - 1});
  for (std::size_t list = 0; list < block.list_width; ++list) {
    const std::uint64_t size = block.list(row, list).size();
    writer.add({&size, 1});
    writer.add(block.list(row, list));
  }
}

/// Throws if a key is in two rows. The table is then read again, to name the first row that repeats one.
void require_distinct_keys(const SortedIndex& index, const JoinSource& source, ReadPlan plan) {
  std::optional<SortedIndex::Entry> first;
  std::optional<std::uint64_t> previous;
  for (IndexCursor cursor(index); cursor.has_more(); cursor.advance()) {
    const SortedIndex::Entry& entry = cursor.entry();
    if (std::exchange(previous, entry.key) == entry.key && (!first || entry.value < first->value)) first = entry;
  }
  if (!first) return;
  const auto fault = [&](const std::string& key) {
    return format_message("{} in column {} is doubled, but {--join} needs one row for each key.", key,
                          in_quotes(source.own_key));
  };
  plan.texts = {source.own_key};
  int seen = 0;
  const auto find_row = [&](const Rows& block) {
    for (std::size_t row = 0; row < block.size(); ++row) {
      if (key_in(block, row) == first->key && ++seen == 2)
        throw RowError({row, fault("the key " + in_quotes(block.texts[row]))});
    }
  };
  if (source.rows->rereading != Rereading::kImpossible) read_blocks(*source.rows, plan, {}, find_row);
  throw InputError(format_message("{}: {}", source.rows->name(), fault("a key")));
}

void require_same_table(const JoinedTable& table, const Hosts& hosts) {
  if (hosts.count() == 1) return;
  const std::uint64_t own = hash_bytes(bytes_of(table.rows.all()), hash_bytes(bytes_of(table.index.integers.all())));
  if (hosts.join(std::vector{own})[0] == own) return;
  throw InputError(fmt::format("{}: this is not the table that rank 0 has. Give every rank the same.", table.name));
}

}  // namespace

JoinedTable read_joined_table(const JoinSource& source, const std::vector<std::string>& header, const Schema& schema,
                              const std::vector<std::size_t>& columns, Dictionary* ids, const PassContext& passes) {
  const Column& key = schema.columns[NameIndex(schema.names()).find(source.key).value()];
  const Schema own = schema_of_table(source, header, key, schema, columns);
  JoinedTable table{.key = key.name, .dense = own.names(Role::kDense), .name = source.rows->name()};
  for (const Field& field : own.fields()) (field.is_list() ? table.lists : table.ids).push_back(field.name);
  table.ids.pop_back();

  // Bad rows stay in their places, so that a row's number in its block tells its line. Their keys are missing.
  const ReadPlan plan{
      .schema = own, .with_label = false, .threads = passes.threads, .keeps_bad_rows = true, .ids = ids};
  const std::uint64_t missing = ColumnKeys(own.columns.back().table).missing();
  IntegerArrayWriter records(passes.limits);
  IndexBuilder index(passes.limits);
  std::vector<std::uint64_t> floats;
  std::uint64_t keyless = 0;
  for_each_block(*source.rows, plan, passes.context, [&](const Rows& block) {
    for (std::size_t row = 0; row < block.size(); ++row) {
      if (key_in(block, row) == missing) {
        keyless += std::isnan(block.labels[row]) ? 0 : 1;
        continue;
      }
      index.add({.key = key_in(block, row), .time = 0, .rank = records.size(), .value = records.size()});
      write_record(block, row, floats, records);
    }
  });
  table.rows = records.finish();
  table.index = index.finish();
  require_distinct_keys(table.index, source, plan);
  require_same_table(table, passes.hosts);
  if (keyless > 0) {
    warn(passes.context, fmt::format("{}: left out {} whose key in column {} is missing.", table.name,
                                     counted(keyless, "row"), in_quotes(source.own_key)));
  }
  return table;
}

}  // namespace shoal
