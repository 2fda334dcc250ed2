#pragma once

#include <algorithm>
#include <cstdint>

#include "base/hosts.h"
#include "base/key_index.h"
#include "data/source.h"
#include "prepare/passes.h"

// How the rows of a run are divided among its hosts. All hosts make these calls together.

namespace shoal {

/// The training rows that one host holds. Rows are dealt to the workers in turn, `grain` at a time, so a host has its
/// part of every batch in any order. It keeps them in their own order.
struct RowShard {
  RowShard() = default;
  RowShard(Range own_workers, std::size_t workers, std::uint64_t grain)
      : round_(workers * grain), first_(own_workers.begin * grain), size_(own_workers.size() * grain) {}
  RowShard(const Hosts& hosts, std::size_t host, std::uint64_t grain)
      : RowShard(hosts.workers_on(host), hosts.workers(), grain) {}

  bool is_all() const { return size_ == round_; }
  bool holds(std::uint64_t row) const { return row % round_ - first_ < size_; }
  /// How many of the rows before `row` it holds: the place of that row, if it holds it.
  std::uint64_t count_before(std::uint64_t row) const {
    return row / round_ * size_ + std::clamp(row % round_, first_, first_ + size_) - first_;
  }
  std::uint64_t row_at(std::uint64_t place) const { return place / size_ * round_ + first_ + place % size_; }

 private:
  std::uint64_t round_ = 1;
  std::uint64_t first_ = 0;
  std::uint64_t size_ = 1;
};

/// A stretch of a set of rows. Those of the hosts follow one another.
struct HostRows {
  /// Learns from the other hosts where `rows` lie.
  HostRows(RowStore own_rows, const Hosts& hosts);

  RowStore rows;
  std::uint64_t first = 0;
  std::uint64_t total = 0;
};

struct ReadResult {
  HostRows host_rows;
  RowStore tags;  ///< The same rows with only their labels and tags, if the plan has a tag or they are asked for.
  std::uint64_t skipped = 0;  ///< On all hosts.
};

/// Reads this host's stretch of a source. Throws if there are no rows at all, or if the hosts see different data.
ReadResult read_host_rows(const Source& source, ReadPlan plan, const PassContext& passes, bool wants_tags = false);

/// Sends each row to the host whose `RowShard` holds it, and returns this host's.
RowStore distribute_rows(HostRows host_rows, const PassContext& passes, std::uint64_t grain);

/// For each field, its distinct keys on all hosts, in the order in which they first appear.
std::vector<KeyIndex> distinct_keys(const RowStore& rows, const std::vector<Field>& fields, const RowShard& share,
                                    const PassContext& passes);

}  // namespace shoal
