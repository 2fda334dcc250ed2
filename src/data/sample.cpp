#include "data/sample.h"

#include <algorithm>

#include "data/names.h"

namespace shoal {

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

void Sample::extend(const Sample& other, std::size_t most_rows) {
  const NameIndex theirs(other.names);
  const bool by_position = named != other.named && names.size() == other.names.size();
  for (std::size_t column = 0; column < names.size(); ++column) {
    // A column that the other lacks is named when the rows are read, if it is needed.
    const std::optional<std::size_t> same = by_position ? column : theirs.find(names[column]);
    if (!same) continue;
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
