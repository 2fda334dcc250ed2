#include "strategy/shared_table.h"

#include <algorithm>

namespace shoal {
namespace {

GrowingTable::Options with_shards(GrowingTable::Options options, std::size_t shards) {
  options.shards = shards;
  return options;
}

template <typename T>
void publish(Arena& arena, std::span<const T> values, SharedBuffer<T>& buffer) {
  std::copy(values.begin(), values.end(), buffer.reserve(arena, values.size()));
}

}  // namespace

SharedTable::SharedTable(const Group& group, GrowingTable::Options options, const Optimizer& optimizer)
    : arena_(group.arena()),
      optimizer_(optimizer),
      table_(arena_, with_shards(options, group.lanes()), optimizer),
      posts_(arena_.make_array<Post>(group.lanes())) {}

const Lookup& SharedTable::Port::pull(std::span<const std::uint64_t> keys) {
  const GrowingTable& table = shared_.table_;
  lookup_.set_keys(keys, table.shards());
  lookup_.fetch_for_training(table);

  Arena& arena = shared_.arena_;
  Post& post = shared_.posts_[lane_];
  publish(arena, lookup_.shard_starts(), post.shard_starts);
  publish(arena, lookup_.keys(), post.keys);
  publish(arena, lookup_.found(), post.rows);
  const std::size_t values = lookup_.keys().size() * table.width();
  std::fill_n(post.gradients.reserve(arena, values), values, 0.0F);
  return lookup_;
}

void SharedTable::Port::update(std::uint64_t steps_taken) {
  GrowingTable& table = shared_.table_;
  const std::size_t width = table.width();
  std::size_t posted = 0;
  for (const Post& post : shared_.posts_)
    posted += post.shard_starts.data()[lane_ + 1] - post.shard_starts.data()[lane_];
  merged_.reset(posted);
  rows_.clear();
  gradients_.clear();

  // The first post of a key collects the gradients of the later ones, in lane order.
  for (const Post& post : shared_.posts_) {
    const std::uint32_t* starts = post.shard_starts.data();
    for (std::size_t slot = starts[lane_]; slot < starts[lane_ + 1]; ++slot) {
      float* gradient = post.gradients.data() + slot * width;
      const std::size_t number = merged_.insert(post.keys.data()[slot]);
      if (number == rows_.size()) {
        // This lane owns the row, so it may write what the others only read.
        rows_.push_back(const_cast<float*>(post.rows.data()[slot]));
        gradients_.push_back(gradient);
      } else {
        std::transform(gradient, gradient + width, gradients_[number], gradients_[number], std::plus());
      }
    }
  }

  constexpr std::size_t kAhead = 16;
  const std::span<const std::uint64_t> keys = merged_.keys();
  for (std::size_t i = 0; i < rows_.size(); ++i) {
    if (i + kAhead < rows_.size() && rows_[i + kAhead] == nullptr) table.prefetch_slot(keys[i + kAhead]);
    if (rows_[i] == nullptr) rows_[i] = table.insert(keys[i]);
  }
  kernels::update_records(shared_.optimizer_.step(steps_taken), rows_, gradients_.data(), width);
}

}  // namespace shoal
