#pragma once

#include <algorithm>
#include <cstdint>

#include "base/hosts.h"
#include "base/key_index.h"
#include "data/source.h"

// How the rows of a run are divided among its hosts. All hosts make these calls together.

namespace shoal {

/// The training rows that one host holds. Rows are dealt to the workers in turn, `grain` at a time, so a host has its
/// part of every batch in any order. It keeps them in their own order.
struct RowShare {
  RowShare() = default;
  RowShare(const Hosts& hosts, std::size_t host, std::uint64_t grain)
      : round_(hosts.workers() * grain),
        first_(hosts.workers_on(host).begin * grain),
        size_(hosts.workers_on(host).size() * grain) {}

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
struct Stretch {
  /// Learns from the other hosts where `rows` lie.
  Stretch(Rows own_rows, const Hosts& hosts);

  Rows rows;
  std::uint64_t first = 0;
  std::uint64_t total = 0;
};

/// Reads this host's stretch of a source. Throws if there are no rows at all, or if the hosts see different data.
Stretch read_stretch(const Source& source, ReadPlan plan, const Hosts& hosts, const Context& context);

/// Sends each row to the host whose `RowShare` holds it, and returns this host's.
Rows deal(Stretch stretch, const Hosts& hosts, std::uint64_t grain);

/// The distinct keys of a column on all hosts, in the order in which they first appear.
KeyIndex distinct_keys(const Rows& rows, std::size_t column, const RowShare& share, const Hosts& hosts);

}  // namespace shoal
