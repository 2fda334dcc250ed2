#include "train/batches.h"

#include <deque>
#include <numeric>
#include <utility>

namespace shoal {
namespace {

/// Yields a replica's even share of each batch of a segment, in the epoch's shuffled order.
class DividedBatches final : public Batches {
 public:
  DividedBatches(const LocalRows& own, const LoopOptions& options, const Segment& segment, std::size_t replica,
                 std::size_t replicas, BatchStride stride)
      : own_(own),
        order_(own.total, options.shuffle, options.seed, segment.epoch),
        units_per_batch_(own.units_per_batch(options)),
        segment_(segment),
        replica_(replica),
        replicas_(replicas),
        every_(stride.every),
        next_(stride.first) {}

  bool next(BatchSlice& slice) override {
    if (next_ >= segment_.batches) return false;
    if (planned_.empty()) plan(slice.rows);
    auto& [places, first, batch_rows] = planned_.front();
    if (own_.rows.is_on_disk()) {
      slice.rows.reshape(gathered_, places.size());
      for (std::size_t row = 0; row < places.size(); ++row) slice.rows.copy_row(row, gathered_, first + row);
    }
    slice.places = std::move(places);
    slice.batch_rows = batch_rows;
    planned_.pop_front();
    slice.steps_taken = segment_.steps_taken + std::exchange(next_, next_ + every_);
    return true;
  }

 private:
  /// A coming batch whose rows have been gathered: their positions in the batch, and where they start in the buffer.
  struct Planned {
    std::vector<std::uint32_t> places;
    std::size_t first;  ///< The index of the batch's first row among the gathered rows.
    std::size_t batch_rows;
  };

  Range positions_of(std::uint64_t batch) const {
    return batch_positions(own_.total, units_per_batch_, segment_.first_batch + batch);
  }

  /// Gathers the replica's rows of the next batch into `rows` or, from disk, those of several into `gathered_`.
  void plan(Rows& rows) {
    constexpr std::size_t kMostBatches = 4096;
    indices_.clear();
    do {
      const std::uint64_t batch = next_ + planned_.size() * every_;
      if (replica_ == 0) read_ahead(own_, own_.share, order_, positions_of(batch), batch == 0);
      own_.groups != nullptr ? add_groups(positions_of(batch)) : add_rows(positions_of(batch));
    } while (next_ + planned_.size() * every_ < segment_.batches && planned_.size() < kMostBatches &&
             indices_.size() < own_.rows.rows_to_gather(replicas_ * every_));
    own_.rows.gather(indices_, own_.rows.is_on_disk() ? gathered_ : rows);
  }

  void add_groups(Range batch) {
    std::vector<std::uint64_t> groups(batch.size());
    std::iota(groups.begin(), groups.end(), batch.begin);
    order_.to_rows(groups);
    const std::vector<std::uint32_t>& sizes = own_.groups->sizes;
    std::size_t held = 0;
    for (const std::uint64_t group : groups) held += own_.share.holds(group) ? sizes[group] : 0;
    const Range mine = share({0, held}, replica_, replicas_);
    auto& [places, first, batch_rows] = planned_.emplace_back(Planned{{}, indices_.size(), 0});
    for (std::size_t held_before = 0; const std::uint64_t group : groups) {
      const std::size_t place = std::exchange(batch_rows, batch_rows + sizes[group]);
      if (!own_.share.holds(group)) continue;
      // A group goes to the replica in whose even share its middle row lies.
      const std::size_t middle = std::exchange(held_before, held_before + sizes[group]) + sizes[group] / 2;
      if (middle < mine.begin || middle >= mine.end) continue;
      const std::uint64_t first_row = own_.first_row(own_.share.count_before(group));
      for (std::size_t row = 0; row < sizes[group]; ++row) {
        indices_.push_back(first_row + row);
        places.push_back(static_cast<std::uint32_t>(place + row));
      }
    }
  }

  void add_rows(Range batch) {
    auto& [places, first, batch_rows] = planned_.emplace_back(Planned{{}, indices_.size(), batch.size()});
    if (own_.share.is_all()) {
      const Range mine = share(batch, replica_, replicas_);
      indices_.resize(first + mine.size());
      std::iota(indices_.end() - static_cast<std::ptrdiff_t>(mine.size()), indices_.end(), mine.begin);
    } else {
      const std::span<const std::uint64_t> held = held_of(batch);
      const Range mine = share({0, held.size()}, replica_, replicas_);
      indices_.insert(indices_.end(), held.data() + mine.begin, held.data() + mine.end);
    }
    const std::span<std::uint64_t> added = std::span(indices_).subspan(first);
    places.reserve(added.size());
    for (const std::uint64_t position : added) places.push_back(static_cast<std::uint32_t>(position - batch.begin));
    order_.to_rows(added);
    if (own_.share.is_all()) return;
    for (std::uint64_t& row : added) row = own_.share.count_before(row);
  }

  /// Returns the positions of a batch whose rows this host holds. Batches must come in their order.
  std::span<const std::uint64_t> held_of(Range batch) {
    while (held_until_ < batch.end) {
      const Range window = order_.window_of(std::max<std::uint64_t>(held_until_, batch.begin));
      held_.erase(held_.begin(), std::ranges::lower_bound(held_, batch.begin));
      const std::vector<std::uint64_t> more = order_.positions_held(window, own_.share);
      held_.insert(held_.end(), more.begin(), more.end());
      held_until_ = window.end;
    }
    return {std::ranges::lower_bound(held_, batch.begin), std::ranges::lower_bound(held_, batch.end)};
  }

  LocalRows own_;
  EpochOrder order_;
  std::size_t units_per_batch_;
  Segment segment_;
  std::size_t replica_;
  std::size_t replicas_;
  std::uint64_t every_;
  std::uint64_t next_;  ///< This is the next batch to yield, counted in the segment.
  std::deque<Planned> planned_;
  std::vector<std::uint64_t> indices_;
  std::vector<std::uint64_t> held_;
  std::uint64_t held_until_ = 0;
  Rows gathered_;
};

}  // namespace

void LocalRows::gather(const EpochOrder& order, Range positions, Rows& batch) const {
  std::vector<std::uint64_t> units(positions.size());
  std::iota(units.begin(), units.end(), positions.begin);
  order.to_rows(units);
  if (groups == nullptr) return rows.gather(units, batch);
  std::vector<std::uint64_t> indices;
  for (const std::uint64_t unit : units) {
    for (std::uint64_t row = first_row(unit); row < first_row(unit + 1); ++row) indices.push_back(row);
  }
  rows.gather(indices, batch);
}

void read_ahead(const LocalRows& own, const RowShard& share, const EpochOrder& order, Range batch, bool is_first) {
  if (!own.rows.is_on_disk()) return;
  const std::uint64_t first =
      is_first ? order.first_block(batch.begin) : order.blocks_due(batch.begin - 1, own.blocks_ahead);
  for (std::uint64_t block = first; block < order.blocks_due(batch.end - 1, own.blocks_ahead); ++block) {
    const Range units = order.rows_of_block(block);
    own.rows.read_ahead({own.first_row(share.count_before(units.begin)), own.first_row(share.count_before(units.end))});
  }
}

std::unique_ptr<Batches> divided_batches(const LocalRows& own, const LoopOptions& options, const Segment& segment,
                                         std::size_t replica, std::size_t replicas, BatchStride stride) {
  return std::make_unique<DividedBatches>(own, options, segment, replica, replicas, stride);
}

}  // namespace shoal
