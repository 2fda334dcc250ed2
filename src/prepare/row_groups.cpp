#include "prepare/row_groups.h"

#include <algorithm>
#include <cmath>

#include "base/messages.h"
#include "base/sorter.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {
namespace {

/// The number of rows that one host has read of a group.
struct GroupCount {
  std::uint64_t key;
  std::uint64_t rows = 0;
  std::uint64_t late_rows = 0;  ///< So many of them come after the first row of a later group.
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
        if (number == counts.size()) counts.push_back({key});
        ++counts[number].rows;
        if (number + 1 < counts.size()) ++counts[number].late_rows;
      }
    };
  });
  return counts;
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
  for (const auto& [key, rows, late_rows] : passes.hosts.join(count_groups(host_rows.rows, passes))) {
    const std::uint32_t number = numbers_.insert(key);
    groups_.sizes.resize(numbers_.size());
    if (late_rows > 0 || number + 1 < numbers_.size()) are_contiguous_ = false;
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
  if (hosts.count() == 1) {
    scan(rows, passes_, [&](const Rows& piece, std::size_t first) {
      return [&, first] {
        for (std::size_t row = 0; row < piece.size(); ++row)
          sorter.add({numbers_.find(piece.groups[row]), first + row, first + row});
      };
    });
  } else {
    RowStore own(rows.shape(), passes_.limits);
    RowRouting routing;
    routing.number_at = [&](std::size_t place) { return share.row_at(place); };
    routing.host_of = [&](const Rows& piece, std::size_t row, std::uint64_t /*number*/) {
      return hosts.host_of(numbers_.find(piece.groups[row]) / group_grain % hosts.workers());
    };
    routing.receive = [&](const Rows& piece, std::span<const std::uint64_t> numbers) {
      for (std::size_t row = 0; row < piece.size(); ++row)
        sorter.add({numbers_.find(piece.groups[row]), numbers[row], own.size() + row});
      own.append(piece);
    };
    send_rows(std::move(rows), routing, passes_);
    rows = std::move(own);
  }
  rows = in_sorted_order(rows, sorter, passes_);

  share = RowShard(hosts, hosts.self(), group_grain);
  groups_.starts = {0};
  for (std::size_t group = 0; group < groups_.sizes.size(); ++group) {
    if (share.holds(group)) groups_.starts.push_back(groups_.starts.back() + groups_.sizes[group]);
  }
  return std::move(groups_);
}

}  // namespace shoal
