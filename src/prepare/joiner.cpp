#include "prepare/joiner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "data/column_keys.h"
#include "data/names.h"

namespace shoal {
namespace {

/// All keys are hashed with the seed of this name, so they do not depend on the roles and tables of their columns.
constexpr const char* kKeyTable = "key";

const Column& own_column(const Schema& schema, const std::string& name) {
  const std::optional<std::size_t> column = NameIndex(schema.names()).find(name);
  if (!column) throw InputError(fmt::format("a join or a history needs the column {}.", in_quotes(name)));
  return schema.columns[*column];
}

/// Throws unless each joined feature is in a table or is a history.
void require_tables(const Schema& schema, const Joins* joins) {
  std::vector<std::string> lacking = schema.joined_features();
  if (joins != nullptr) {
    std::set<std::string> found;
    for (const JoinedTable& table : joins->tables) {
      for (const std::size_t column : table.columns_in(schema)) found.insert(schema.columns[column].name);
    }
    for (const History& history : schema.histories) found.insert(history.name);
    std::erase_if(lacking, [&](const std::string& name) { return found.contains(name); });
  }
  if (!lacking.empty())
    throw InputError(format_message("the model has no table with {}. Give one with {--join}.", listed(lacking)));
}

bool is_empty_list(std::span<const std::uint64_t> list, std::uint64_t missing) {
  return list.size() == 1 && list[0] == missing;
}

/// Applies the joins to each block of a read, and passes it on to another consumer.
class JoiningConsumer final : public BlockConsumer {
 public:
  JoiningConsumer(const Joiner& joiner, Joiner::Misses& total, std::unique_ptr<BlockConsumer> inner)
      : joiner_(joiner), total_(total), inner_(std::move(inner)) {}

  void process(Rows& block) override {
    own_ = {};
    joiner_.apply(block, own_);
    inner_->process(block);
  }

  void deliver(const Rows& block) override {
    total_.add(own_);
    inner_->deliver(block);
  }

  void follow_up(const Rows& block) override { inner_->follow_up(block); }

 private:
  const Joiner& joiner_;
  Joiner::Misses& total_;
  Joiner::Misses own_;
  std::unique_ptr<BlockConsumer> inner_;
};

}  // namespace

void Joiner::Misses::add(const Misses& other) {
  keys.resize(other.keys.size());
  std::ranges::transform(other.keys, keys, keys.begin(), std::plus());
  without_time += other.without_time;
  too_old += other.too_old;
}

Joiner::Joiner(const Schema& schema, const Joins* joins, bool is_log)
    : joins_(joins), is_log_(is_log), keyed_(schema), shape_(schema.shape()) {
  require_tables(schema, joins);
  if (joins == nullptr) return;
  made_columns_ = static_cast<std::size_t>(std::ranges::count(schema.columns, Column::Origin::kStep, &Column::origin));
  for (const JoinedTable& table : joins->tables) add_table(table, schema);
  for (const History& history : schema.histories) add_history(history, schema);
}

Column Joiner::key_of(const Column& column) {
  return {.name = column.name,
          .role = Role::kSparse,
          .origin = Column::Origin::kKey,
          .table = kKeyTable,
          .spelling = column.spelling};
}

std::size_t Joiner::add_key(const Column& key) {
  const auto end = keyed_.columns.end() - static_cast<std::ptrdiff_t>(made_columns_);
  auto found = std::find_if(keyed_.columns.begin(), end, [&](const Column& column) {
    return column.is_key() && column.name == key.name && column.role == key.role;
  });
  if (found == end) found = keyed_.columns.insert(end, key);
  const RowShape before = Schema{.columns = {keyed_.columns.begin(), found}}.shape();
  return key.role == Role::kDense ? before.dense_width : before.key_width;
}

Joiner::Place Joiner::add_id_key(const std::string& name, const Schema& schema) {
  return {add_key(key_of(own_column(schema, name))), ColumnKeys(kKeyTable).missing()};
}

void Joiner::add_table(const JoinedTable& table, const Schema& schema) {
  const NameIndex dense_names(schema.names(Role::kDense));
  const NameIndex field_names(schema.field_names());
  const std::vector<Field> fields = schema.fields();
  const auto place_of_field = [&](const std::string& name, bool is_list) -> Place {
    const std::optional<std::size_t> found = field_names.find_exactly(name);
    if (!found || fields[*found].is_list() != is_list) return {};
    const Field& field = fields[*found];
    const Column& column = schema.columns[field.column];
    return {field.index, ColumnKeys(field.table).missing(), column.most_ids(), schema.keeps_last_ids(column)};
  };
  TableUse& use = tables_.emplace_back(TableUse{table, add_id_key(table.key, schema)});
  for (const std::string& name : table.dense) use.dense.push_back(dense_names.find_exactly(name).value_or(kUnused));
  for (const std::string& name : table.ids) use.ids.push_back(place_of_field(name, false));
  for (const std::string& name : table.lists) use.lists.push_back(place_of_field(name, true));
}

void Joiner::add_history(const History& history, const Schema& schema) {
  const std::vector<Field> fields = schema.fields();
  const auto list = std::ranges::find(fields, history.name, &Field::name);
  const auto item = std::ranges::find(fields, history.item, &Field::name);
  const auto index = joins_->histories.find(history.name);
  if (list == fields.end() || !list->is_list() || item == fields.end() || item->is_list() ||
      index == joins_->histories.end()) {
    throw InputError(fmt::format("the history {} needs the sparse column {}. Keep both, or leave both out.",
                                 in_quotes(history.name), in_quotes(history.item)));
  }
  const std::uint64_t missing = ColumnKeys(list->table).missing();
  const Place user = add_id_key(history.user, schema);
  const std::size_t time = add_key({.name = history.time,
                                    .role = Role::kTime,
                                    .origin = is_log_ ? Column::Origin::kKey : Column::Origin::kOptionalKey,
                                    .time_format = own_column(schema, history.time).time_format});
  HistoryUse& use = histories_.emplace_back(
      HistoryUse{index->second, {list->index, missing, list->slots}, {item->index, missing}, user, time});
  if (!is_log_ || history.condition.empty()) return;
  const auto label = std::ranges::find(schema.labels, history.condition, &Label::name);
  if (label == schema.labels.end()) {
    use.condition = add_key({history.condition, Role::kDense, Column::Origin::kKey});
  } else if (label->task != Task::kMulticlass) {
    use.label = static_cast<std::size_t>(label - schema.labels.begin());
  } else {
    throw InputError(format_message("{--history-if}: the label {} has classes, and is neither true nor false.",
                                    in_quotes(label->name)));
  }
}

void Joiner::fill_from_tables(Rows& rows, Misses& misses) const {
  misses.keys.resize(tables_.size());
  IntegerArray::Scratch scratch;
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    const TableUse& use = tables_[i];
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const auto found =
          use.table.index.before(rows.keys[row * rows.key_width + use.key.index], kLatestTime, 1, scratch);
      if (found.empty()) {
        ++misses.keys[i];
      } else {
        fill_row(use, found[0].value, rows, row, scratch);
      }
    }
  }
}

void Joiner::fill_row(const TableUse& use, std::uint64_t record, Rows& rows, std::size_t row,
                      IntegerArray::Scratch& scratch) const {
  const auto take = [&](std::uint64_t count) {
    return use.table.rows.read(std::exchange(record, record + count), count, scratch);
  };
  const std::span<const std::uint64_t> values = take(divide_up(use.dense.size(), 2) + use.ids.size());
  for (std::size_t i = 0; i < use.dense.size(); ++i) {
    if (use.dense[i] == kUnused) continue;
    float& own = rows.dense[row * rows.dense_width + use.dense[i]];
    if (std::isnan(own)) std::memcpy(&own, bytes_of(values).data() + i * sizeof own, sizeof own);
  }
  for (std::size_t i = 0; i < use.ids.size(); ++i) {
    if (use.ids[i].index == kUnused) continue;
    std::uint64_t& own = rows.keys[row * rows.key_width + use.ids[i].index];
    if (own == use.ids[i].missing) own = values.last(use.ids.size())[i];
  }
  for (const Place& place : use.lists) {
    const std::span<const std::uint64_t> keys = take(take(1)[0]);
    if (place.index == kUnused || keys.empty() || !is_empty_list(rows.list(row, place.index), place.missing)) continue;
    const std::size_t count = std::min(keys.size(), place.most_ids);
    rows.set_list(row, place.index, place.keeps_last_ids ? keys.last(count) : keys.first(count));
  }
}

std::optional<SortedIndex::Entry> Joiner::entry_of(std::size_t history, const Rows& rows, std::size_t row) const {
  const HistoryUse& use = histories_[history];
  const std::uint64_t* keys = &rows.keys[row * rows.key_width];
  const bool counts = (use.label == kUnused || rows.labels_of(row)[use.label] > 0) &&
                      (use.condition == kUnused || rows.dense[row * rows.dense_width + use.condition] > 0);
  if (!counts || keys[use.user.index] == use.user.missing || keys[use.item.index] == use.item.missing)
    return std::nullopt;
  return SortedIndex::Entry{keys[use.user.index], keys[use.time], keys[use.item.index]};
}

void Joiner::fill_histories(Rows& rows, Misses& misses) const {
  IntegerArray::Scratch scratch;
  std::vector<std::uint64_t> items;
  for (std::size_t row = 0; !histories_.empty() && row < rows.size(); ++row) {
    const std::uint64_t* keys = &rows.keys[row * rows.key_width];
    bool lacks_time = false;
    bool is_too_old = false;
    for (const HistoryUse& use : histories_) {
      if (!is_empty_list(rows.list(row, use.list.index), use.list.missing)) continue;
      const std::uint64_t user = keys[use.user.index];
      const auto earlier = use.index.before(user, keys[use.time], use.list.most_ids, scratch);
      items.resize(earlier.size());
      std::ranges::transform(earlier, items.begin(), &SortedIndex::Entry::value);
      if (!items.empty()) rows.set_list(row, use.list.index, items);
      if (keys[use.time] == kLatestTime) {
        lacks_time = true;
      } else if (!is_log_ && items.size() < use.list.most_ids) {
        // A user who has just as many items as a model keeps has probably had more.
        const std::size_t kept = kept_items(use.list.most_ids);
        is_too_old |= use.index.before(user, kLatestTime, kept + 1, scratch).size() == kept;
      }
    }
    misses.without_time += lacks_time ? 1 : 0;
    misses.too_old += is_too_old ? 1 : 0;
  }
}

void Joiner::clear_times(Rows& rows) const {
  for (const HistoryUse& use : histories_) {
    for (std::size_t row = 0; row < rows.size(); ++row) rows.keys[row * rows.key_width + use.time] = kLatestTime;
  }
}

void Joiner::apply(Rows& rows, Misses& misses) const {
  if (joins_ == nullptr) return;
  fill_from_tables(rows, misses);
  fill_histories(rows, misses);
  joins_->throw_if_changed();
  drop_keys(rows);
}

void Joiner::drop_keys(Rows& rows) const {
  // The columns that steps make have no values yet, so the first values of each row are all that matter.
  const auto narrow = [count = rows.size()](auto& values, std::size_t& width, std::size_t narrower) {
    for (std::size_t row = 1; row < count && narrower > 0; ++row)
      std::memmove(&values[row * narrower], &values[row * width], narrower * sizeof values[0]);
    width = narrower;
    values.resize(count * width);
  };
  narrow(rows.dense, rows.dense_width, shape_.dense_width);
  narrow(rows.keys, rows.key_width, shape_.key_width);
  for (std::size_t row = 1; made_columns_ > 0 && row <= rows.size(); ++row)
    std::fill_n(&rows.keys[row * rows.key_width - made_columns_], made_columns_, 0);
}

void Joiner::warn_of(const Misses& misses, std::uint64_t rows, const std::string& origin,
                     const Context& context) const {
  if (misses.too_old > 0) {
    warn(context, format_message("{}: the history may be too short in {} of {}, because the model keeps only each "
                                 "user's latest items. Give the older ones with {--history-from}.",
                                 origin, with_commas(misses.too_old), counted(rows, "row")));
  }
  const std::vector<std::uint64_t>& unmatched = misses.keys;
  for (std::size_t i = 0; i < unmatched.size(); ++i) {
    if (unmatched[i] == 0) continue;
    const JoinedTable& table = tables_[i].table;
    warn(
        context,
        fmt::format("{}: the key in column {} is missing from {} in {} of {}, so its columns count as missing there.{}",
                    origin, in_quotes(table.key), table.name, with_commas(unmatched[i]), counted(rows, "row"),
                    unmatched[i] == rows && rows > 1 ? " Are the keys written alike in both?" : ""));
  }
}

std::uint64_t Joiner::read(const Source& source, const ReadPlan& plan, const ConsumerFactory& consumers,
                           const Context& context) const {
  if (joins_ == nullptr) return source.read(plan, consumers, context);
  Misses misses;
  const std::uint64_t rows = source.read(
      plan, [&] { return std::make_unique<JoiningConsumer>(*this, misses, consumers()); }, context);
  warn_of(misses, rows, source.name(), context);
  if (plan.with_label && misses.without_time > 0) {
    warn(context, fmt::format("{}: the time is missing in {} of {}, so they get their users' latest items. Those may "
                              "be their own or later ones, which flatters the metrics.",
                              source.name(), with_commas(misses.without_time), counted(rows, "row")));
  }
  return rows;
}

}  // namespace shoal
