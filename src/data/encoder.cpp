#include "data/encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>

#include "base/float_bits.h"
#include "base/hash.h"
#include "base/messages.h"
#include "data/localized_numbers.h"
#include "data/names.h"
#include "data/spark_vectors.h"
#include "data/times.h"

namespace shoal {
namespace {

/// Encodes the time by which rows are split, a number or a date, so that later times are greater.
std::uint64_t split_time(std::string_view cell, const SplitColumn& column, char decimal) {
  const std::string& format = column.time_format;
  std::optional<double> time = format.empty() ? parse_localized(cell, decimal) : parse_time(cell, format);
  if (!time) time = parse_date(cell);
  // Adding 0 makes -0 the same time as 0.
  if (time && std::isfinite(*time)) return ordered_bits(*time + 0.0);
  throw CellError(format_message(
      "the rows are split by column {}, but it holds {}. It needs a number or a date. If it has dates in a format that "
      "was not found, give that with {--time} as {}.",
      in_quotes(column.column), in_quotes(cell), in_quotes(column.column + "=%d/%m/%Y")));
}

/// Makes "7,0" the id "7", as "7.0" is.
std::string_view without_trailing_comma_zeros(std::string_view cell) {
  const std::size_t comma = cell.find_last_not_of('0');
  const bool is_unused = comma < cell.size() - 1 && cell[comma] == ',' && parse_number(cell.substr(0, comma));
  return is_unused ? cell.substr(0, comma) : cell;
}

/// Parses a number, or a boolean as 1 or 0, which is how a frame holds it.
std::optional<double> parse_quantity(std::string_view cell, char decimal) {
  if (const std::optional<double> value = parse_localized(cell, decimal)) return value;
  if (equal_ignoring_case(cell, "true")) return 1;
  return equal_ignoring_case(cell, "false") ? std::optional(0.0) : std::nullopt;
}

Message size_fault(const ColumnSources::Vector& vector, std::size_t size) {
  return format_message("column {} is a vector of {}, but has {} here. If those are ids, name it with {--multi}.",
                        in_quotes(vector.name), counted(vector.size, "number"), size);
}

}  // namespace

Encoder::Encoder(const ReadPlan& plan, bool skips_bad_rows)
    : plan_(plan),
      skips_bad_rows_(skips_bad_rows),
      missing_(plan.schema.na),
      lists_(1, ListScanner(plan.schema.revision)) {
  for (const Field& field : plan.schema.fields()) {
    const Column& column = plan.schema.columns[field.column];
    if (column.origin == Column::Origin::kStep) break;
    const ColumnKeys keys(field.table);
    if (!ids_.empty() && ids_.back().column == field.column) {
      ids_.back().weekday_keys = keys;
    } else {
      const bool is_plain = column.role == Role::kSparse && column.spelling == Spelling::kAsWritten;
      const auto history = std::ranges::find(plan.schema.histories, column.name, &History::time);
      const bool has_dates = history != plan.schema.histories.end() && history->has_dates;
      ids_.push_back({column.role, is_plain, column.delimiter, column.spelling, field.index, column.most_ids(), keys,
                      keys, field.column, plan.schema.keeps_last_ids(column), has_dates});
    }
    if (!field.is_list()) read_keys_ = field.index + 1;
  }
  for (const Column& column : plan.schema.columns) {
    if (column.role == Role::kDense) dense_.push_back(&column);
  }
  diagnostics_.overflows.resize(dense_.size());
  if (!plan.with_label) return;
  for (const Label& label : plan.schema.labels)
    labels_.emplace_back(plan.schema, label, plan.schema.labels.size() > 1 || plan.omits_labels);
}

void Encoder::begin() {
  diagnostics_ = {.overflows = std::vector<std::uint64_t>(diagnostics_.overflows.size()),
                  .lost_ids = std::vector<std::uint64_t>(ids_.size()),
                  .negatives = std::vector<FirstNegatives>(labels_.size())};
  is_bad_.clear();
  decimal_ = 0;
}

void Encoder::end(Rows& block) {
  for (std::size_t row = 0; read_keys_ < block.key_width && row < block.size(); ++row)
    std::fill_n(&block.keys[row * block.key_width + read_keys_], block.key_width - read_keys_, 0);
  if (is_bad_.empty()) return;
  is_bad_.resize(block.size());
  if (!plan_.keeps_bad_rows) return block.keep_if([&](std::size_t row) { return !is_bad_[row]; });
  for (std::size_t row = 0; row < block.size(); ++row) {
    if (!is_bad_[row]) continue;
    std::ranges::fill(block.labels_of(row), kMissing);
    std::fill_n(block.dense.data() + row * block.dense_width, block.dense_width, kMissing);
    for (const IdColumn& column : ids_) {
      const std::uint64_t missing = column.keys.missing();
      if (column.role == Role::kMulti) {
        block.set_list(row, column.index, {&missing, 1});
      } else {
        std::fill_n(&block.keys[row * block.key_width + column.index], column.role == Role::kTime ? 2 : 1, missing);
      }
    }
  }
}

void Encoder::refuse(std::size_t row, const CellError& error) {
  if (!skips_bad_rows_) throw RowError({row, error.message()});
  is_bad_.resize(std::max(is_bad_.size(), row + 1));
  if (is_bad_[row]) return;
  is_bad_[row] = true;
  if (diagnostics_.bad_rows++ < BlockDiagnostics::kMostNamed) diagnostics_.named_rows.push_back({row, error.message()});
}

void Encoder::encode(const ColumnSources& sources, std::span<const std::string_view> cells, Rows& block,
                     std::size_t row) {
  const std::size_t stored = cells.size();
  if (!sources.vectors.empty() || sources.reads_empty) cells = with_elements(sources, cells);
  for (std::size_t i = 0; i < sources.texts.size(); ++i)
    block.texts[row * block.text_width + i] = trim(cells[sources.texts[i]]);
  if (sources.group) block.groups[row] = group(cells[*sources.group]);
  for (std::size_t i = 0; i < block.label_width; ++i)
    block.labels_of(row)[i] = sources.labels.empty() ? 0 : label(i, row, cells[sources.labels[i]]);
  if (sources.labels.size() > 1) require_a_label(block, row);
  float* values = block.dense.data() + row * block.dense_width;
  for (std::size_t i = 0; i < sources.dense.size(); ++i) values[i] = dense(i, cells[sources.dense[i]]);
  for (std::size_t i = 0; decimal_ == ',' && i < sources.dense.size(); ++i) {
    // In a list, the point marks decimals even where the file's other numbers have commas.
    const std::optional<double> value =
        sources.dense[i] > stored ? parse_number(cells[sources.dense[i]]) : std::nullopt;
    if (value && !std::isnan(values[i])) values[i] = dense(i, *value);
  }
  for (std::size_t i = 0; i < sources.ids.size(); ++i) ids(i, cells[sources.ids[i]], block, row);
  if (sources.weight) block.weights[row] = weight(cells[*sources.weight]);
  if (sources.tag) block.tags[row] = tag(cells[*sources.tag]);
}

void Encoder::encode_like_first(const ColumnSources& sources, const ColumnSources::Subset& differ,
                                std::span<const std::string_view> cells, Rows& block, std::size_t row) {
  if (!sources.vectors.empty() || sources.reads_empty) cells = with_elements(sources, cells);
  float* values = block.dense.data() + row * block.dense_width;
  std::copy_n(block.dense.data(), block.dense_width, values);
  std::copy_n(block.keys.data(), read_keys_, block.keys.data() + row * block.key_width);
  std::ranges::fill(block.labels_of(row), 0.0F);
  for (const std::size_t i : differ.dense) values[i] = dense(i, cells[sources.dense[i]]);
  for (const std::size_t i : differ.ids) ids(i, cells[sources.ids[i]], block, row);
  // Preprocessing changes lists in place, so each row needs its own copy.
  for (std::size_t list = 0; list < block.list_width; ++list) {
    if (!block.list(row, list).empty()) continue;
    list_keys_.assign(block.list(0, list).begin(), block.list(0, list).end());
    block.set_list(row, list, list_keys_);
  }
}

std::span<const std::string_view> Encoder::with_elements(const ColumnSources& sources,
                                                         std::span<const std::string_view> cells) {
  cells_.assign(cells.begin(), cells.end());
  cells_.emplace_back();
  while (lists_.size() <= sources.vectors.size()) lists_.emplace_back(plan_.schema.revision);
  expanded_.resize(lists_.size());
  for (std::size_t i = 0; i < sources.vectors.size(); ++i) {
    const ColumnSources::Vector& vector = sources.vectors[i];
    const std::string_view cell = trim(cells[vector.column]);
    if (missing_.contains(cell)) {
      cells_.resize(cells_.size() + vector.size);
      continue;
    }
    const std::vector<std::string_view>& items =
        lists_[1 + i].split(expand_sparse_vector(vector.name, cell, expanded_[i]), '|');
    if (items.size() == vector.size) {
      cells_.insert(cells_.end(), items.begin(), items.end());
      continue;
    }
    const auto element = std::ranges::find_if(
        plan_.schema.columns, [&](const Column& column) { return feature_of(column.name) == vector.name; });
    report_bad_cell(*element, size_fault(vector, items.size()));
    cells_.resize(cells_.size() + vector.size);
  }
  return cells_;
}

void Encoder::check_size(const ColumnSources::Vector& vector, std::size_t size) {
  if (size != vector.size) throw CellError(size_fault(vector, size));
}

float Encoder::report_bad_cell(const Column& column, const Message& fault) {
  if (!column.bad_cells_are_missing) throw CellError(fault);
  BadCells& bad_cells = diagnostics_.bad_cells[column.name];
  if (bad_cells.count++ == 0) bad_cells.first_fault = fault;
  return kMissing;
}

bool Encoder::has_numeric_missing() const {
  return std::ranges::any_of(plan_.schema.na, [](const std::string& spelling) {
    return !std::isnan(parse_number(trim(spelling)).value_or(NAN));
  });
}

float Encoder::label(std::size_t index, std::size_t row, std::string_view cell) {
  cell = trim(cell);
  const LabelReader& reader = labels_[index];
  const std::optional<float> value = reader.read(cell, decimal_);
  if (!value) return report_bad_cell(reader.column(), reader.fault(cell, decimal_));
  if (reader.label().task != Task::kBinary || !(*value <= 0)) return *value;
  FirstNegatives& first = diagnostics_.negatives[index];
  if (std::optional<std::size_t>& own = *value == 0 ? first.zero : first.minus_one; !own) own = row;
  return 0;
}

void Encoder::require_a_label(const Rows& block, std::size_t row) {
  if (plan_.omits_labels || !std::ranges::all_of(block.labels_of(row), [](float label) { return std::isnan(label); }))
    return;
  refuse(row, CellError(format_message("the labels {} are all missing. Every row needs one. To leave such rows out, "
                                       "set {--on-bad-rows} to skip.",
                                       listed(plan_.schema.label_names()))));
}

float Encoder::weight(std::string_view cell) {
  const std::optional<double> value = parse_quantity(trim(cell), decimal_);
  if (value && *value >= 0 && *value <= kLargest) return static_cast<float>(*value);
  const Column& column = *std::ranges::find(plan_.schema.columns, Role::kWeight, &Column::role);
  return report_bad_cell(
      column, format_message("the weight in column {} is {}, but must be a number, 0 or more. If the column is "
                             "no weight, name it with {--dense} or {--ignore}.",
                             in_quotes(column.name), in_quotes(trim(cell))));
}

std::uint64_t Encoder::tag(std::string_view cell) const {
  cell = trim(cell);
  return plan_.tag->is_time ? split_time(cell, *plan_.tag, decimal_) : group(cell);
}

std::uint64_t Encoder::group(std::string_view cell) const { return hash_bytes(missing_.id_of(cell)); }

double Encoder::localized_number(std::size_t column, std::string_view cell) {
  if (const std::optional<double> value = parse_quantity(cell, decimal_)) return *value;
  if (dense_[column]->is_key()) {
    if (const std::optional<int> truth = parse_label(cell)) return *truth;
    throw CellError(format_message("column {} holds {}, but {--history-if} needs a label, true or false, or a number.",
                                   in_quotes(dense_[column]->name), in_quotes(cell)));
  }
  const std::string start =
      fmt::format("column {} is dense, but holds {}", in_quotes(dense_[column]->name), in_quotes(cell));
  if (to_plain_number(cell, ',')) {
    const Message as_list = format_message(" If it parts two ids, name the column with {--multi}.");
    // A cell that could be either of two numbers is a fault of the file, whatever the column's role.
    if (to_plain_number(cell, '.'))
      throw CellError(
          start + format_message(R"(, whose comma may mark decimals or thousands. Set {--decimal} to "," or ".".)") +
          as_list);
    return report_bad_cell(
        *dense_[column],
        start + format_message(R"(. If the file has decimal commas, set {--decimal} to ",".)") + as_list);
  }
  return report_bad_cell(
      *dense_[column],
      start + format_message(
                  ", which is not a number. Correct it or, when you train, name it with {--na} if it means missing, or "
                  "make the column sparse with {--sparse}."));
}

std::uint64_t Encoder::history_time(const IdColumn& own, std::string_view cell) const {
  const Column& column = plan_.schema.columns[own.column];
  if (column.origin == Column::Origin::kOptionalKey && missing_.contains(cell)) return kLatestTime;
  std::optional<double> time = own.has_dates ? parse_time(cell, column.time_format) : parse_localized(cell, decimal_);
  // A count of seconds may have a decimal comma.
  if (const auto count = !time && own.has_dates ? parse_localized(cell, decimal_) : std::nullopt)
    time = parse_time(fmt::to_string(*count), column.time_format);
  // Adding 0 makes -0 the same time as 0.
  if (time && std::isfinite(*time)) return ordered_bits(*time + 0.0);
  throw CellError(
      format_message("histories are ordered by column {}, but it holds {}. It needs a {}, as the first training rows "
                     "have. If they have dates in a format that was not found, give that with {--time} as {}.",
                     in_quotes(column.name), in_quotes(cell), own.has_dates ? "date" : "plain number",
                     in_quotes(column.name + "=%d/%m/%Y")));
}

void Encoder::special_ids(std::size_t column, std::string_view cell, Rows& block, std::size_t row) {
  const IdColumn& own = ids_[column];
  if (own.role == Role::kMulti) return block.set_list(row, own.index, list_ids(column, cell));
  std::uint64_t* keys = &block.keys[row * block.key_width + own.index];
  if (own.role == Role::kSparse) {
    if (decimal_ == ',' && !cell.empty()) cell = without_trailing_comma_zeros(cell);
    keys[0] = missing_.contains(cell) ? own.keys.missing()
                                      : noted_key(own.keys, respell(own.spelling, canonical_id(cell), respelled_));
    return;
  }
  const Column& times = plan_.schema.columns[own.column];
  if (times.is_key()) {
    keys[0] = keys[1] = history_time(own, cell);
    return;
  }
  const std::optional<double> time = parse_time(cell, times.time_format);
  diagnostics_.lost_ids[column] += !time && !missing_.contains(cell) ? 1 : 0;
  keys[0] = time ? own.keys.of_number(hour_of(*time)) : own.keys.missing();
  keys[1] = time ? own.weekday_keys.of_number(weekday_of(*time)) : own.weekday_keys.missing();
}

std::span<const std::uint64_t> Encoder::list_ids(std::size_t column, std::string_view cell) {
  const IdColumn& own = ids_[column];
  const bool keeps_last = own.keeps_last_ids;
  list_items_.clear();
  std::ranges::copy_if(lists_[0].split(missing_.contains(cell) ? "" : cell, own.delimiter, keeps_last),
                       std::back_inserter(list_items_),
                       [&](std::string_view item) { return !missing_.contains(item); });
  const std::span<const std::string_view> items = list_items_;
  const std::size_t count = std::min(items.size(), own.most_ids);
  diagnostics_.lost_ids[column] += count < items.size() ? 1 : 0;
  list_keys_.clear();
  for (const std::string_view item : keeps_last ? items.last(count) : items.first(count))
    list_keys_.push_back(noted_key(own.keys, respell(own.spelling, canonical_id(item), respelled_)));
  if (count == 0) list_keys_.push_back(own.keys.missing());
  return list_keys_;
}

}  // namespace shoal
