#include "prepare/time_parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/text.h"
#include "prepare/row_sample.h"

namespace shoal {
namespace {

constexpr std::size_t kHourPart = 0;
constexpr std::size_t kWeekdayPart = 1;
constexpr std::array<std::size_t, kTimeParts.size()> kValuesOfPart = {24, 7};

/// Counts the rows that have each hour, or each weekday, in one field.
class TimePartCounter {
 public:
  TimePartCounter(const Field& field, std::size_t values) : field_(field), counts_(values) {
    for (std::size_t value = 0; value < values; ++value) keys_.insert(ColumnKeys(field.table).of_number(value));
  }

  void add(const Rows& rows) {
    for_each_key(rows, field_, [&](std::size_t /*row*/, std::uint64_t key) {
      if (const std::uint32_t value = keys_.find(key); value != KeyIndex::kAbsent) ++counts_[value];
    });
  }

  /// Returns how many values have over a twentieth of an even share on all hosts together. The few rows that spill over
  /// midnight do not.
  std::size_t covered(const Hosts& hosts) const {
    const std::vector<std::uint64_t> counts = hosts.sum(counts_);
    const std::uint64_t total = std::reduce(counts.begin(), counts.end());
    return static_cast<std::size_t>(
        std::ranges::count_if(counts, [&](std::uint64_t count) { return 20 * counts.size() * count > total; }));
  }

 private:
  Field field_;
  KeyIndex keys_;
  std::vector<std::uint64_t> counts_;
};

void settle_column(Column& column, const std::array<std::size_t, kTimeParts.size()>& covered, const Context& context) {
  // Three days have a whole one in the middle, so later days too will lack the hours that they lack.
  if (covered[kWeekdayPart] >= 3) column.is_unused[kHourPart] = false;
  for (std::size_t part = 0; part < kTimeParts.size(); ++part) {
    if (covered[part] == kValuesOfPart[part]) column.is_unused[part] = false;
    if (!column.is_unused[part]) continue;
    inform(context,
           fmt::format("note     the training rows cover {0} of the {1} {2}s in column {3}, so its {2} is not used.",
                       covered[part], kValuesOfPart[part], kTimeParts[part], in_quotes(column.name)));
  }
}

}  // namespace

void settle_time_parts(const HostRows& train, Schema& schema, const PassContext& passes) {
  const std::vector<Field> fields = schema.fields();
  std::vector<Column*> columns;
  std::vector<TimePartCounter> counters;  // Each of `columns` has one for each part.
  for (std::size_t first = 0; first < fields.size(); ++first) {
    Column& column = schema.columns[fields[first].column];
    if (column.role != Role::kTime || (first > 0 && fields[first - 1].column == fields[first].column)) continue;
    column.is_unused = passes.hosts.join(std::vector(1, column.is_unused))[0];
    if (!column.is_unused[kHourPart] && !column.is_unused[kWeekdayPart]) continue;
    columns.push_back(&column);
    for (std::size_t part = 0; part < kTimeParts.size(); ++part)
      counters.emplace_back(fields[first + part], kValuesOfPart[part]);
  }
  if (columns.empty()) return;

  visit_sample(train, kFixedSample, passes, [&](const Rows& piece) {
    for (TimePartCounter& counter : counters) counter.add(piece);
  });
  for (auto own = counters.begin(); Column * column : columns) {
    settle_column(*column, {own[kHourPart].covered(passes.hosts), own[kWeekdayPart].covered(passes.hosts)},
                  passes.context);
    own += kTimeParts.size();
  }
}

void hide_time_parts(Rows& rows, const std::vector<Field>& parts) {
  for (const Field& field : parts) {
    const ColumnKeys keys(field.table);
    change_keys(rows, field, [&](std::uint64_t key) { return key == keys.missing() ? key : keys.unknown(); });
  }
}

}  // namespace shoal
