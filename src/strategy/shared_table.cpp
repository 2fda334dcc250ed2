#include "strategy/shared_table.h"

#include <algorithm>

#include "base/cpu.h"
#include "embedding/gradient_sums.h"

namespace shoal {
namespace {

template <typename T>
void publish(Arena& arena, std::span<const T> values, SharedBuffer<T>& buffer) {
  std::copy(values.begin(), values.end(), buffer.reserve(arena, values.size()));
}

}  // namespace

class SharedTable::LanePort final : public TablePort {
 public:
  LanePort(SharedTable& shared, std::size_t lane)
      : shared_(shared), lane_(lane), width_(shared.width()), sums_(width_) {}

  std::size_t shards() const override { return shared_.posts_.size(); }
  const LiveTable& table() const override { return shared_; }

  const Lookup& pull(std::span<const std::uint64_t> keys, const Turn& /*turn*/) override {
    lookup_.set_keys(keys, shards());
    lookup_.fetch_for_training(shared_.table_);
    return lookup_;
  }

  std::span<float> fresh_gradients(const Lookup& lookup) override {
    Arena& arena = shared_.group_.arena();
    Post& post = shared_.posts_[lane_];
    publish(arena, lookup.shard_starts(), post.shard_starts);
    publish(arena, lookup.keys(), post.keys);
    publish(arena, lookup.found(), post.rows);
    const std::size_t values = lookup.keys().size() * width_;
    std::fill_n(post.gradients.reserve(arena, values), values, 0.0F);
    return {post.gradients.data(), values};
  }

  void describe(Writer& message) override {
    sum_posts();
    const std::size_t count = sums_.keys().size();
    float* gradients = message.put_array(sums_.keys()).make_array<float>(count * width_).data();
    for (std::size_t i = 0; i < count; ++i) gradients = std::copy_n(sums_.sum(i), width_, gradients);
    shared_.group_.meter().ids += count;
  }

  void update(const Turn& turn, std::span<Reader> described) override {
    if (described.empty()) {
      sum_posts();
    } else {
      sum_descriptions(described);
    }
    sums_.apply(shared_.table_, shared_.optimizer_.step(turn.steps_taken, rate_factor));
  }

 private:
  Range own_slots(const Post& post) const {
    return {post.shard_starts.data()[lane_], post.shard_starts.data()[lane_ + 1]};
  }

  void sum_posts() {
    std::size_t posted = 0;
    for (const Post& post : shared_.posts_) posted += own_slots(post).size();
    sums_.reset(posted);
    for (const Post& post : shared_.posts_) {
      const Range slots = own_slots(post);
      for (std::size_t slot = slots.begin; slot < slots.end; ++slot)
        sums_.add(post.keys.data()[slot], post.gradients.data() + slot * width_, post.rows.data()[slot]);
    }
  }

  /// Hosts may have different numbers of lanes, so any message may hold keys of this one's shard.
  void sum_descriptions(std::span<Reader> described) {
    own_.clear();
    for (Reader& message : described) {
      const std::span<const std::uint64_t> keys = message.array<std::uint64_t>();
      const float* gradients = message.array<float>(keys.size() * width_).data();
      for (std::size_t i = 0; i < keys.size(); ++i) {
        if (shard_of(keys[i], shards()) == lane_) own_.emplace_back(keys[i], gradients + i * width_);
      }
    }
    sums_.reset(own_.size());
    for (const auto& [key, gradient] : own_) sums_.add(key, gradient);
  }

  SharedTable& shared_;
  std::size_t lane_;
  std::size_t width_;
  Lookup lookup_;
  GradientSums sums_;
  std::vector<std::pair<std::uint64_t, const float*>> own_;
};

SharedTable::SharedTable(const Group& group, GrowingTable& table, Optimizer optimizer)
    : group_(group),
      optimizer_(std::move(optimizer)),
      table_(table),
      posts_(group.arena().make_array<Post>(group.lanes())) {}

std::unique_ptr<TablePort> SharedTable::make_port(std::size_t lane) { return std::make_unique<LanePort>(*this, lane); }

std::uint64_t SharedTable::rows() const {
  std::uint64_t total = 0;
  for (std::size_t shard = 0; shard < table_.shards(); ++shard) total += table_.rows(shard);
  return total;
}

FrozenTable SharedTable::snapshot() const { return FrozenTable::copy_of(table_, usable_cores()); }

void SharedTable::check_finite() const {
  for (std::size_t shard = 0; shard < table_.shards(); ++shard) {
    for (std::size_t row = 0; row < table_.rows(shard); ++row)
      throw_unless_finite({table_.row(shard, row).second, width()});
  }
}

}  // namespace shoal
