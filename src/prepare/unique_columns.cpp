#include "prepare/unique_columns.h"

#include <fmt/format.h>

namespace shoal {

bool is_unique(std::uint64_t distinct, std::uint64_t ids) { return ids > 0 && (ids - distinct) * 1000 <= ids; }

std::vector<std::size_t> find_unique_columns(const HostRows& host_rows, const Schema& schema,
                                             const PassContext& passes) {
  constexpr std::uint64_t kKeysToSee = 1U << 15U;
  std::vector<Field> fields = schema.fields();
  std::erase_if(fields, [&](const Field& field) { return !schema.columns[field.column].may_be_unique; });
  const std::uint64_t mask = std::bit_ceil(host_rows.total / kKeysToSee) - 1;
  std::vector<KeyIndex> seen(fields.size());
  std::vector<std::uint64_t> counts(fields.size());
  scan_fields(host_rows.rows, fields, passes, [&](std::size_t field, std::size_t /*row*/, std::uint64_t key) {
    if ((key & mask) != 0) return;
    seen[field].insert(key);
    ++counts[field];
  });
  counts = passes.hosts.sum(counts);
  std::vector<std::size_t> unique;
  for (std::size_t field = 0; field < fields.size(); ++field) {
    const std::span<const std::uint64_t> own = seen[field].keys();
    for (const std::uint64_t key : passes.hosts.join(std::vector(own.begin(), own.end()))) seen[field].insert(key);
    // If a few ids fill many rows, the part that was seen has too few.
    const bool is_spread = counts[field] * (mask + 1) * 100 >= host_rows.total * 95;
    if (is_spread && is_unique(seen[field].size(), counts[field])) unique.push_back(fields[field].column);
  }
  return unique;
}

void leave_out(const std::vector<std::size_t>& columns, Schema& schema, const Context& context) {
  if (columns.size() == schema.count(Role::kDense) + schema.fields().size()) return;
  for (const std::size_t column : columns) {
    schema.columns[column].role = Role::kIgnored;
    inform(context,
           fmt::format("note     column {} is unique in every row, so it is left out. Name it as sparse to keep it.",
                       in_quotes(schema.columns[column].name)));
  }
}

RowTransform narrowing(const Schema& wider, const Schema& narrower) {
  std::vector<std::size_t> kept;
  for (const Field& field : wider.fields()) {
    if (!field.is_list() && narrower.columns[field.column].role != Role::kIgnored) kept.push_back(field.index);
  }
  return [kept](Rows& rows) {
    if (kept.size() == rows.key_width) return;
    for (std::size_t row = 0, next = 0; row < rows.size(); ++row) {
      for (const std::size_t index : kept) rows.keys[next++] = rows.keys[row * rows.key_width + index];
    }
    rows.key_width = kept.size();
    rows.resize(rows.size());
  };
}

}  // namespace shoal
