#include "prepare/data_report.h"

#include <algorithm>
#include <cmath>

#include "base/key_index.h"
#include "base/report.h"
#include "data/cells.h"
#include "data/column_keys.h"
#include "prepare/joiner.h"
#include "prepare/passes.h"
#include "prepare/unique_columns.h"

namespace shoal {
namespace {

/// The count, range and sum of a numeric column's values, for the report of `inspect`.
struct NumberSummary {
  void add(float value) {
    if (std::isnan(value)) return;
    min = count == 0 ? value : std::min(min, value);
    max = count == 0 ? value : std::max(max, value);
    sum += value;
    ++count;
  }

  void fill(ColumnReport& report, std::uint64_t rows) const {
    report.missing = rows - count;
    if (count == 0) return;
    report.min = min;
    report.max = max;
    report.mean = sum / static_cast<double>(count);
  }

  std::uint64_t count = 0;
  float min = 0;
  float max = 0;
  double sum = 0;
};

/// The distinct ids of a field and the number of its missing cells, for the report of `inspect`.
struct IdSummary {
  void add(std::uint64_t key) {
    if (key == missing_key) {
      ++missing;
    } else {
      ids.insert(key);
      ++count;
    }
  }

  void fill(ColumnReport& report) const {
    report.missing = missing;
    report.distinct = ids.size();
  }

  std::uint64_t missing_key = 0;
  std::uint64_t missing = 0;
  std::uint64_t count = 0;
  KeyIndex ids;
};

}  // namespace

DataReport describe(const Source& source, const Schema& schema, const Joins* joins, std::size_t threads,
                    const Context& context) {
  std::vector<NumberSummary> labels(schema.labels.size());
  NumberSummary weight;
  std::vector<NumberSummary> dense(schema.count(Role::kDense));
  const std::vector<Field> fields = schema.fields();
  std::vector<IdSummary> sparse;
  sparse.reserve(fields.size());
  for (const Field& field : fields) sparse.push_back({.missing_key = ColumnKeys(field.table).missing()});

  DataReport report;
  const Joiner joiner(schema, joins, true);
  const ReadPlan plan{
      .schema = joiner.keyed_schema(), .threads = threads, .with_weight = true, .skipped = &report.skipped_rows};
  report.rows = joiner.read(source, plan, consumers_of([&](const Rows& block) {
                              for (std::size_t row = 0; row < block.size(); ++row) {
                                for (std::size_t i = 0; i < labels.size(); ++i) labels[i].add(block.labels_of(row)[i]);
                                if (block.weighted) weight.add(block.weights[row]);
                                for (std::size_t i = 0; i < dense.size(); ++i)
                                  dense[i].add(block.dense[row * dense.size() + i]);
                              }
                              for (std::size_t i = 0; i < fields.size(); ++i)
                                for_each_key(block, fields[i],
                                             [&](std::size_t /*row*/, std::uint64_t key) { sparse[i].add(key); });
                            }),
                            context);
  if (report.rows == 0) throw_empty(source);

  auto next_dense = dense.begin();
  for (const Column& column : schema.columns) {
    ColumnReport& entry = report.columns.emplace_back(ColumnReport{.name = column.name, .role = column.role});
    if (column.role == Role::kWeight) weight.fill(entry, report.rows);
    if (column.role == Role::kDense) (next_dense++)->fill(entry, report.rows);
  }
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const Label& label = schema.labels[i];
    ColumnReport& entry = *std::ranges::find(report.columns, label.name, &ColumnReport::name);
    labels[i].fill(entry, report.rows);
    if (label.task == Task::kMulticlass) entry = {entry.name, entry.role, entry.missing, label.classes.size()};
  }
  std::vector<std::size_t> unique;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    ColumnReport& entry = report.columns[fields[i].column];
    sparse[i].fill(entry);
    if (entry.role == Role::kTime) entry.distinct.reset();
    if (schema.columns[fields[i].column].may_be_unique && is_unique(sparse[i].ids.size(), sparse[i].count))
      unique.push_back(fields[i].column);
  }
  for (const Message& warning : schema.warnings) warn(context, warning);
  Schema rest = schema;
  leave_out(unique, rest, context);
  for (const std::size_t column : unique) report.columns[column].role = rest.columns[column].role;
  return report;
}

}  // namespace shoal
