#include "train/staged_rows.h"

#include <numeric>

namespace shoal {

/// Yields one replica's slices of the staged rows.
class StagedRows::Slices final : public Batches {
 public:
  Slices(const StagedRows& owner, const Segment& segment, std::size_t replica, std::size_t replicas)
      : owner_(owner), segment_(segment), replica_(replica), replicas_(replicas) {}

  bool next(BatchSlice& slice) override {
    if (next_ == segment_.batches) return false;
    const Range batch = batch_positions(owner_.shared_.rows, owner_.batch_size_, next_);
    const Range mine = share(batch, replica_, replicas_);
    copy(mine, slice.rows);
    slice.places.resize(mine.size());
    std::iota(slice.places.begin(), slice.places.end(), static_cast<std::uint32_t>(mine.begin - batch.begin));
    slice.batch_rows = batch.size();
    slice.steps_taken = segment_.steps_taken + next_++;
    return true;
  }

 private:
  void copy(Range range, Rows& rows) const {
    const Shared& all = owner_.shared_;
    rows.reshape(all.shape, range.size());
    std::copy_n(all.labels.data() + range.begin * rows.label_width, rows.labels.size(), rows.labels.data());
    std::copy_n(all.dense.data() + range.begin * rows.dense_width, rows.dense.size(), rows.dense.data());
    std::copy_n(all.keys.data() + range.begin * rows.key_width, rows.keys.size(), rows.keys.data());
    if (rows.weighted) std::copy_n(all.weights.data() + range.begin, range.size(), rows.weights.data());
    for (std::size_t i = 0; i < rows.lists.size(); ++i) {
      const KeyRange list = all.lists.data()[range.begin * rows.list_width + i];
      rows.set_list(i / rows.list_width, i % rows.list_width, {all.list_keys.data() + list.first, list.size});
    }
  }

  const StagedRows& owner_;
  Segment segment_;
  std::size_t replica_;
  std::size_t replicas_;
  std::uint64_t next_ = 0;
};

std::uint64_t StagedRows::stage(const Rows& rows) const {
  const auto share_array = [&](const auto& from, auto& to) {
    std::ranges::copy(from, to.reserve(arena_, from.size()));
  };
  shared_.shape = rows.shape();
  shared_.rows = rows.size();
  share_array(rows.labels, shared_.labels);
  share_array(rows.dense, shared_.dense);
  share_array(rows.weights, shared_.weights);
  share_array(rows.keys, shared_.keys);
  share_array(rows.lists, shared_.lists);
  share_array(rows.list_keys, shared_.list_keys);
  return divide_up(rows.size(), batch_size_);
}

std::unique_ptr<Batches> StagedRows::batches(const Segment& segment, std::size_t replica, std::size_t replicas) const {
  return std::make_unique<Slices>(*this, segment, replica, replicas);
}

}  // namespace shoal
