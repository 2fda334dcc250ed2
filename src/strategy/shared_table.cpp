#include "strategy/shared_table.h"

#include <algorithm>

#include "base/cpu.h"
#include "base/parallel.h"
#include "embedding/gradient_sums.h"
#include "embedding/row_average.h"
#include "embedding/table_file.h"

namespace shoal {
namespace {

template <typename T>
void publish(Arena& arena, std::span<const T> values, SharedBuffer<T>& buffer) {
  std::copy(values.begin(), values.end(), buffer.reserve(arena, values.size()));
}

}  // namespace

/// One replica's accessor for a shared embedding table: it posts the replica's gradients, and updates the replica's
/// shard.
class SharedTable::ReplicaAccessor final : public TableAccessor {
 public:
  ReplicaAccessor(SharedTable& shared, std::size_t replica)
      : shared_(shared),
        replica_(replica),
        width_(shared.width()),
        sums_(width_),
        average_(shared.table_, shared.steps_taken_) {}

  Sharding shards() const override { return {shared_.posts_.size(), shared_.shape().mask}; }
  const LiveTable& table() const override { return shared_; }
  const EmbeddingTable& average() const override {
    if (shared_.table_.format().stack().average) return average_;
    return shared_;
  }

  const Lookup& pull(std::span<const std::uint64_t> keys, const ReplicaStep& /*step*/) override {
    lookup_.set_keys(keys, shards());
    lookup_.fetch_for_training(shared_.table_);
    return lookup_;
  }

  std::span<float> fresh_gradients(const Lookup& lookup) override {
    Arena& arena = shared_.group_.arena();
    PostedGradients& post = shared_.posts_[replica_];
    publish(arena, lookup.shard_starts(), post.shard_starts);
    publish(arena, lookup.keys(), post.keys);
    publish(arena, lookup.found(), post.rows);
    const std::size_t values = lookup.keys().size() * width_;
    std::fill_n(post.gradients.reserve(arena, values), values, 0.0F);
    return {post.gradients.data(), values};
  }

  void write_remote_gradients(Writer& message) override {
    add_posts();
    sums_.sum_up();
    const std::size_t count = sums_.keys().size();
    std::copy_n(sums_.sum(0), count * width_, message.put_array(sums_.keys()).make_array<float>(count * width_).data());
    shared_.group_.meter().ids += count;
  }

  void update(const ReplicaStep& step, std::span<Reader> remote_gradients) override {
    if (remote_gradients.empty()) {
      add_posts();
    } else {
      add_remote_gradients(remote_gradients);
    }
    sums_.apply(shared_.table_, update_context(step));
    skip_to(step.steps_taken + 1);
  }

  void skip_to(std::uint64_t steps_taken) override {
    if (replica_ == 0) shared_.steps_taken_ = steps_taken;
  }

 private:
  void add_posts() {
    sums_.reset();
    for (const PostedGradients& post : shared_.posts_) {
      const Range own{post.shard_starts.data()[replica_], post.shard_starts.data()[replica_ + 1]};
      sums_.add({post.keys.data() + own.begin, own.size()}, post.gradients.data() + own.begin * width_,
                post.rows.data() + own.begin);
    }
  }

  /// Sums the gradients of this replica's shard from all hosts. Hosts may have different numbers of replicas, so any
  /// message may hold keys of this shard.
  void add_remote_gradients(std::span<Reader> remote_gradients) {
    sums_.reset();
    const Sharding replicas = shards();
    for (Reader& message : remote_gradients) {
      const std::span<const std::uint64_t> keys = message.array<std::uint64_t>();
      const float* gradients = message.array<float>(keys.size() * width_).data();
      for (std::size_t i = 0; i < keys.size(); ++i) {
        if (replicas.of(keys[i]) == replica_) sums_.add(keys[i], gradients + i * width_);
      }
    }
  }

  SharedTable& shared_;
  std::size_t replica_;
  std::size_t width_;
  Lookup lookup_;
  GradientSums sums_;
  AveragedTable average_;
};

SharedTable::SharedTable(const ReplicaGroup& group, GrowingTable& table)
    : group_(group),
      table_(table),
      posts_(group.arena().make_array<PostedGradients>(group.replicas())),
      steps_taken_(group.arena().make<std::uint64_t>()) {}

std::unique_ptr<TableAccessor> SharedTable::make_accessor(std::size_t replica) {
  return std::make_unique<ReplicaAccessor>(*this, replica);
}

std::uint64_t SharedTable::rows() const { return table_.rows(Range{0, table_.shards()}); }

template <typename Make>
FrozenTable SharedTable::freeze(const Make& make) const {
  // A capped table has too many shards for each to be a file.
  std::vector<FrozenTable::Part> parts(table_.policy().fixed_shards > 0 ? 1 : table_.shards());
  parallel_for(parts.size(), usable_cores(), [&](std::size_t part) {
    const Range shards = share({0, table_.shards()}, part, parts.size());
    std::size_t cursor = 0;
    PageBuffer page;
    parts[part] =
        make(part, table_.rows(shards), [&] { return table_.sorted_rows(shards, cursor, page, steps_taken_); });
  });
  return {{width(), shape().is_fp16}, std::move(parts)};
}

FrozenTable SharedTable::snapshot() const {
  return freeze([&](std::size_t /*part*/, std::size_t rows, const std::function<Page()>& next) {
    return FrozenTable::collect(rows, shape(), next);
  });
}

FrozenTable SharedTable::spool(const fs::path& folder) const {
  check_finite();
  return freeze([&](std::size_t part, std::size_t rows, const std::function<Page()>& next) {
    const fs::path path = folder / std::to_string(part);
    return map_spooled(write_part(path, rows, shape(), next), rows, shape());
  });
}

void SharedTable::check_finite() const {
  const TableShape own = shape();
  parallel_for(own.is_fp16 ? 0 : table_.shards(), usable_cores(), [&](std::size_t shard) {
    for (std::size_t row = 0; row < table_.rows(shard); ++row)
      throw_unless_finite({static_cast<const float*>(table_.row(shard, row).second), own.width});
  });
}

}  // namespace shoal
