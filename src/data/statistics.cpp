#include "data/statistics.h"

#include <algorithm>
#include <cmath>

#include "base/key_index.h"
#include "data/cells.h"

namespace shoal {
namespace {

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

struct IdSummary {
  void add(std::uint64_t key) {
    if (key == missing_key) {
      ++missing;
    } else {
      ids.insert(key);
    }
  }

  void fill(ColumnReport& report) const {
    report.missing = missing;
    report.distinct = ids.size();
  }

  std::uint64_t missing_key = 0;
  std::uint64_t missing = 0;
  KeyIndex ids;
};

}  // namespace

DataReport describe(const Source& source, const Schema& schema, std::size_t threads, const Context& context) {
  NumberSummary label;
  std::vector<NumberSummary> dense(schema.count(Role::kDense));
  std::vector<IdSummary> sparse;
  for (const std::string& name : schema.names(Role::kSparse))
    sparse.push_back({.missing_key = ColumnKeys(name).missing()});

  DataReport report;
  report.rows = for_each_block(source, {schema, true, threads}, context, [&](const Rows& block) {
    for (std::size_t row = 0; row < block.size(); ++row) {
      label.add(block.labels[row]);
      for (std::size_t i = 0; i < dense.size(); ++i) dense[i].add(block.dense[row * dense.size() + i]);
      for (std::size_t i = 0; i < sparse.size(); ++i) sparse[i].add(block.keys[row * sparse.size() + i]);
    }
  });

  auto next_dense = dense.begin();
  auto next_sparse = sparse.begin();
  for (const Column& column : schema.columns) {
    ColumnReport entry{.name = column.name, .role = column.role};
    if (column.role == Role::kLabel) label.fill(entry, report.rows);
    if (column.role == Role::kDense) (next_dense++)->fill(entry, report.rows);
    if (column.role == Role::kSparse) (next_sparse++)->fill(entry);
    report.columns.push_back(std::move(entry));
  }
  return report;
}

}  // namespace shoal
