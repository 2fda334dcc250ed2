#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/key_index.h"
#include "prepare/host_rows.h"

// The listwise loss needs all rows of a group at once. So the rows are sorted by group, and whole groups take the place
// of rows wherever those are shuffled, dealt to the hosts and cut into batches.

namespace shoal {

/// Says how many rows each group of the training rows has, and where this host's groups lie among its rows. The groups
/// are numbered in the order of their first rows in the data.
struct RowGroups {
  /// The most rows in a group, all of which one thread takes through the model at once.
  static constexpr std::uint32_t kMostRows = 1U << 16U;

  /// Returns how many groups have about `batch_size` rows on average, and at least 1.
  std::size_t per_batch(std::uint64_t batch_size) const;

  std::uint64_t rows = 0;             ///< This counts the rows of all hosts.
  std::vector<std::uint32_t> sizes;   ///< The groups of all hosts are here.
  std::vector<std::uint64_t> starts;  ///< Each of this host's groups has its first row here, and the end follows.
};

/// Finds the groups of the training rows, and later brings each group's rows together. It takes memory for each group,
/// but none for each row. All hosts make the same calls.
class GroupSorter {
 public:
  /// Throws if a group has too many rows, or if none has two. `column` is for those errors.
  GroupSorter(const HostRows& host_rows, const std::string& column, const PassContext& passes);

  /// Returns whether the rows of each group are neighbours in the data, so that sorting keeps the order of all rows.
  bool are_contiguous() const { return are_contiguous_; }

  /// Sorts the same rows by group, after `distribute_rows` has dealt them with `grain`. Within a group they keep their
  /// order. Afterwards `share` says which groups this host holds, and no longer which rows.
  RowGroups sort(RowStore& rows, RowShard& share, std::uint64_t grain) &&;

 private:
  const PassContext& passes_;
  KeyIndex numbers_;
  RowGroups groups_;
  bool are_contiguous_ = true;
};

}  // namespace shoal
