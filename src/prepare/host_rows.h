#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>

#include "base/hosts.h"
#include "base/key_index.h"
#include "data/source.h"
#include "prepare/passes.h"

// These functions divide the rows of a run among its hosts. All hosts make these calls together.

namespace shoal {

/// Says which training rows one host holds. Rows go to the workers round-robin, `grain` at a time, so a host has its
/// part of every batch in any order. The host keeps its rows in their original order.
struct RowShard {
  RowShard() = default;
  RowShard(Range own_workers, std::size_t workers, std::uint64_t grain)
      : round_(workers * grain), first_(own_workers.begin * grain), size_(own_workers.size() * grain) {}
  RowShard(const Hosts& hosts, std::size_t host, std::uint64_t grain)
      : RowShard(hosts.workers_on(host), hosts.workers(), grain) {}

  bool is_all() const { return size_ == round_; }
  bool holds(std::uint64_t row) const { return row % round_ - first_ < size_; }
  /// Returns how many of the rows before `row` the host holds. If it holds `row`, that is the row's place on the host.
  std::uint64_t count_before(std::uint64_t row) const {
    return row / round_ * size_ + std::clamp(row % round_, first_, first_ + size_) - first_;
  }
  std::uint64_t row_at(std::uint64_t place) const { return place / size_ * round_ + first_ + place % size_; }

 private:
  std::uint64_t round_ = 1;
  std::uint64_t first_ = 0;
  std::uint64_t size_ = 1;
};

/// The consecutive rows of a data set that one host has read, and where they lie in the whole. The hosts' rows follow
/// one another.
struct HostRows {
  /// Learns from the other hosts where `rows` lie.
  HostRows(RowStore own_rows, const Hosts& hosts);

  RowStore rows;
  std::uint64_t first = 0;
  std::uint64_t total = 0;
};

/// The rows that one host has read from a source, with what a split needs of them.
struct ReadResult {
  HostRows host_rows;
  /// These are the same rows with only their labels and tags, if the plan has a tag or they are asked for.
  RowStore tags;
  std::uint64_t skipped = 0;  ///< This counts the rows skipped on all hosts.
};

/// Reads this host's part of a source. Throws if there are no rows at all, or if the hosts see different data.
ReadResult read_host_rows(const Source& source, ReadPlan plan, const PassContext& passes, bool wants_tags = false);

/// Says where `send_rows` sends each row, and what becomes of those that arrive.
struct RowRouting {
  /// Returns the number, among the rows of all hosts, of the row that has this place on this host.
  std::function<std::uint64_t(std::size_t place)> number_at;
  std::function<std::size_t(const Rows& piece, std::size_t row, std::uint64_t number)> host_of;
  /// Gets some rows that one host has sent here, in their order there, with their numbers.
  std::function<void(const Rows& piece, std::span<const std::uint64_t> numbers)> receive;
};

/// Sends all of `rows` away in pieces, and frees them as it goes.
void send_rows(RowStore rows, const RowRouting& routing, const PassContext& passes);

/// Sends each row to the host whose `RowShard` holds it, and returns this host's.
RowStore distribute_rows(HostRows host_rows, const PassContext& passes, std::uint64_t grain);

/// Returns, for each field, its distinct keys on all hosts, in the order in which they first appear.
std::vector<KeyIndex> distinct_keys(const RowStore& rows, const std::vector<Field>& fields, const RowShard& share,
                                    const PassContext& passes);

}  // namespace shoal
