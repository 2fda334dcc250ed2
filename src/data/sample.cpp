#include "data/sample.h"

#include <algorithm>
#include <functional>

#include "data/names.h"

namespace shoal {
namespace {

/// Adds the columns that only `other` has, before the partitions. They start with an empty cell for each row, where
/// there is room for that.
void add_missing_columns(Sample& sample, const Sample& other) {
  const NameIndex own(sample.names);
  const NameIndex theirs(other.names);
  std::vector<std::string> added;
  for (std::size_t column = 0; column < other.names.size() - other.partitions; ++column) {
    // A column in another letter case is the same one, unless the other sample has both spellings.
    const std::optional<std::size_t> same = own.find(other.names[column]);
    if (!same || theirs.find(sample.names[*same]) != column) added.push_back(other.names[column]);
  }
  const std::size_t rows = sample.rows() * added.size() <= Sample::kMostCells ? sample.rows() : 0;
  const auto partitions = static_cast<std::ptrdiff_t>(sample.partitions);
  sample.names.insert(sample.names.end() - partitions, added.begin(), added.end());
  sample.cells.insert(sample.cells.end() - partitions, added.size(), std::vector<std::string>(rows));
}

}  // namespace

std::size_t Sample::rows() const {
  std::size_t most = 0;
  for (const std::vector<std::string>& column : cells) most = std::max(most, column.size());
  return most;
}

bool Sample::is_large() const {
  constexpr std::size_t kMostBytes = 16 << 20;
  std::size_t bytes = 0;
  for (const std::vector<std::string>& column : cells) {
    for (const std::string& cell : column) bytes += sizeof(std::string) + cell.size();
  }
  return bytes > kMostBytes;
}

bool Sample::has_row_numbers(std::size_t column) const {
  return column == 0 && named && (names[0].empty() || names[0] == "Unnamed: 0");
}

bool Sample::is_by_product(std::size_t column) const {
  const bool is_blank = std::ranges::all_of(cells[column], std::mem_fn(&std::string::empty));
  return has_row_numbers(column) || names[column] == "__index_level_0__" ||
         (is_blank && names[column] == "col" + std::to_string(column + 1));
}

std::vector<std::string> Sample::add(const Partitions& given) {
  std::vector<std::string> values;
  for (const auto& [name, value] : given) {
    if (NameIndex(names).find(name)) continue;
    cells.emplace_back(rows(), value);
    names.push_back(name);
    values.push_back(value);
    ++partitions;
  }
  return values;
}

std::size_t Sample::add_joined(const std::string& name) {
  joined.insert(names.size());
  names.push_back(name);
  cells.resize(names.size());
  ++partitions;
  return names.size() - 1;
}

void Sample::extend(const Sample& other, std::size_t most_rows) {
  if (is_keyed && other.is_keyed) add_missing_columns(*this, other);
  const NameIndex theirs(other.names);
  const bool by_position = named != other.named && names.size() == other.names.size();
  for (std::size_t column = 0; column < names.size(); ++column) {
    // A column that the other lacks is named when the rows are read, if it is needed.
    const std::optional<std::size_t> same = by_position ? column : theirs.find(names[column]);
    if (!same) continue;
    if (originals.contains(column) || other.originals.contains(*same)) {
      std::vector<std::string>& written = originals.try_emplace(column, cells[column]).first->second;
      written.insert(written.end(), other.as_written(*same).begin(), other.as_written(*same).end());
    }
    for (const std::string& cell : other.cells[*same]) {
      if (cells[column].size() < most_rows) cells[column].push_back(cell);
    }
    if (other.lists.contains(*same)) lists.insert(column);
    const auto role = other.known_roles.find(*same);
    if (role == other.known_roles.end()) continue;
    const auto [own, is_new] = known_roles.emplace(column, role->second);
    if (!is_new && own->second == Role::kIgnored) own->second = role->second;
  }
}

}  // namespace shoal
