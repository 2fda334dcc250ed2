#include "prepare/row_groups.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/messages.h"
#include "base/sorter.h"
#include "base/text.h"
#include "base/wire.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// The number of rows that one host has read of a group.
struct GroupCount {
  std::uint64_t key;
  std::uint64_t rows;
};

/// Where a row lies on its host, with what it is sorted by.
struct GroupedRow {
  auto operator<=>(const GroupedRow&) const = default;  // NOLINT(modernize-use-nullptr): it compares with 0

  std::uint64_t group;
  std::uint64_t number;  ///< The row's number among those of all hosts.
  std::uint64_t place;
};

std::vector<GroupCount> count_groups(const RowStore& rows, const PassContext& passes) {
  KeyIndex seen;
  std::vector<GroupCount> counts;
  scan(rows, passes, [&](const Rows& piece, std::size_t /*first*/) {
    return [&] {
      for (const std::uint64_t key : piece.groups) {
        const std::uint32_t number = seen.insert(key);
        if (number == counts.size()) counts.push_back({key, 0});
        ++counts[number].rows;
      }
    };
  });
  return counts;
}

/// Sends each row to the host that `host_of` names for its group. `receive` gets those that come here, with their
/// numbers among the rows of all hosts.
void send_to_groups_hosts(RowStore& rows, const RowShard& share, const PassContext& passes,
                          const std::function<std::size_t(std::uint64_t group)>& host_of,
                          const std::function<void(const Rows&, std::span<const std::uint64_t> numbers)>& receive) {
  const Hosts& hosts = passes.hosts;
  const std::size_t most = std::ranges::max(hosts.join(std::vector{rows.size()}));
  const std::size_t step = std::ranges::min(hosts.join(std::vector{rows.piece_rows()}));
  Rows piece;
  for (std::size_t at = 0; at < most; at += step) {
    throw_if_cancelled(passes.context);
    const Range range{std::min(at, rows.size()), std::min(at + step, rows.size())};
    rows.read(range, piece);
    rows.discard_before(range.end);
    std::vector<Rows> picks(hosts.count());
    std::vector<std::vector<std::uint64_t>> numbers(hosts.count());
    for (Rows& pick : picks) pick.reshape(piece, 0);
    for (std::size_t row = 0; row < piece.size(); ++row) {
      const std::size_t host = host_of(piece.groups[row]);
      picks[host].append(piece, row);
      numbers[host].push_back(share.row_at(at + row));
    }
    std::vector<std::string> messages;
    for (std::size_t host = 0; host < hosts.count(); ++host) {
      Writer message;
      picks[host].write(message);
      messages.push_back(message.put_array(numbers[host]).take());
    }
    for (const std::string& message : hosts.all_to_all({messages.begin(), messages.end()})) {
      Reader items(message);
      piece.resize(0);
      piece.append(items);
      receive(piece, items.array<std::uint64_t>(piece.size()));
    }
  }
}

/// Returns a copy of `rows` in the order of `sorter`.
RowStore in_sorted_order(const RowStore& rows, Sorter<GroupedRow>& sorter, const PassContext& passes) {
  StorageLimits limits = passes.limits;
  limits.memory /= 2;  // Both copies exist for a while.
  RowStore sorted(rows.shape(), limits);
  std::vector<std::uint64_t> places;
  Rows piece;
  const auto copy = [&] {
    throw_if_cancelled(passes.context);
    rows.gather(places, piece);
    sorted.append(piece);
    places.clear();
  };
  const std::size_t step = std::max(rows.piece_rows(), rows.rows_to_gather(1));
  sorter.drain([&](const GroupedRow& row) {
    places.push_back(row.place);
    if (places.size() == step) copy();
  });
  if (!places.empty()) copy();
  return sorted;
}

}  // namespace

std::size_t RowGroups::per_batch(std::uint64_t batch_size) const {
  const double mean_size = static_cast<double>(rows) / static_cast<double>(sizes.size());
  return static_cast<std::size_t>(std::max(std::round(static_cast<double>(batch_size) / mean_size), 1.0));
}

GroupSorter::GroupSorter(const HostRows& host_rows, const std::string& column, const PassContext& passes)
    : passes_(passes), groups_{.rows = host_rows.total} {
  for (const auto& [key, rows] : passes.hosts.join(count_groups(host_rows.rows, passes))) {
    const std::uint32_t number = numbers_.insert(key);
    groups_.sizes.resize(numbers_.size());
    if (groups_.sizes[number] + rows > RowGroups::kMostRows) {
      throw InputError(
          format_message("{--group}: over {} training rows have the same value, or none, in column {}. That is too "
                         "many for the listwise loss. Choose a column with smaller groups, such as a request's id.",
                         with_commas(RowGroups::kMostRows), in_quotes(column)));
    }
    groups_.sizes[number] += static_cast<std::uint32_t>(rows);
  }
  if (numbers_.size() == host_rows.total) {
    throw InputError(format_message(
        "{--group}: no two training rows have the same value in column {}, so the listwise loss has nothing to rank.",
        in_quotes(column)));
  }
}

RowGroups GroupSorter::sort(RowStore& rows, RowShard& share, std::uint64_t grain) && {
  constexpr std::size_t kSorterBytes = 8U << 20U;
  const Hosts& hosts = passes_.hosts;
  Sorter<GroupedRow> sorter(std::make_shared<SortBudget>(kSorterBytes, passes_.limits.folder));
  const std::uint64_t group_grain = groups_.per_batch(grain);
  RowStore own(rows.shape(), passes_.limits);
  send_to_groups_hosts(
      rows, share, passes_,
      [&](std::uint64_t key) { return hosts.host_of(numbers_.find(key) / group_grain % hosts.workers()); },
      [&](const Rows& piece, std::span<const std::uint64_t> numbers) {
        for (std::size_t row = 0; row < piece.size(); ++row)
          sorter.add({numbers_.find(piece.groups[row]), numbers[row], own.size() + row});
        own.append(piece);
      });
  rows = in_sorted_order(own, sorter, passes_);

  share = RowShard(hosts, hosts.self(), group_grain);
  groups_.starts = {0};
  for (std::size_t group = 0; group < groups_.sizes.size(); ++group) {
    if (share.holds(group)) groups_.starts.push_back(groups_.starts.back() + groups_.sizes[group]);
  }
  return std::move(groups_);
}

}  // namespace shoal
