#include "server/store.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>

#include "base/key_index.h"
#include "embedding/gradient_sums.h"
#include "embedding/table_file.h"
#include "kernels/elementwise.h"
#include "server/recent_updates.h"

namespace shoal {
namespace {

/// Returns the update with a lower learning rate for stale gradients. They keep pushing a row after it has reached its
/// optimum, and the optimizers' first steps are long, so a frequent row would swing ever wider. Early in a run, the
/// rate therefore falls with the number of updates that the row has missed.
UpdateContext damped(UpdateContext update_context, double misses, std::uint64_t steps_taken) {
  constexpr double kFadeSteps = 50;
  update_context.rate_factor /= 1 + misses * std::exp(-static_cast<double>(steps_taken) / kFadeSteps);
  return update_context;
}

/// A server's slice of the dense parameters, with their optimizer.
class LayerStore final : public Store {
 public:
  explicit LayerStore(DenseSlice slice) : slice_(std::move(slice)), size_(slice_.weights().size()) {}

  Gradients parse(Reader& push) const override {
    const std::span<const std::uint64_t> none = push.array<std::uint64_t>(0);
    return {none, push.array<float>(size_)};
  }

  void update(std::span<const Gradients> gradients, const UpdateContext& update_context) override {
    terms_.clear();
    for (const Gradients& each : gradients) terms_.push_back(each.values.data());
    const DenseSlice::Sum sum = [&](std::size_t first, std::span<float> sums) { kernels::sum(terms_, first, sums); };
    const OptimizerStack& stack = slice_.stack();
    slice_.update(update_context, {0, size_}, sum,
                  stack.clip.norm ? stack.clip_factor(slice_.squares({0, size_}, sum)) : 1);
  }

  void update_late(const Gradients& gradients, const UpdateContext& update_context, Range /*missed*/) override {
    update({&gradients, 1}, update_context);
  }

  void answer(const Request& request, std::uint64_t /*clock*/, Reader& /*items*/, Writer& reply) override {
    if (request.operation == Operation::kPull) {
      reply.put_array(slice_.weights());
    } else if (request.operation == Operation::kFind) {
      reply.put_array(slice_.average());
    } else {
      throw MalformedMessage("layers have no such operation");
    }
  }

 private:
  DenseSlice slice_;
  std::size_t size_;
  std::vector<const float*> terms_;
};

/// A server's shard of an embedding table, with its optimizer.
class TableStore final : public Store {
 public:
  TableStore(GrowingTable& table, std::size_t server, std::size_t servers, std::function<void()> heartbeat)
      : server_(server),
        servers_{servers, table.shape().mask},
        width_(table.width()),
        heartbeat_(std::move(heartbeat)),
        table_(table),
        sums_(width_) {}

  Gradients parse(Reader& push) const override {
    const std::span<const std::uint64_t> keys = push.array<std::uint64_t>();
    if (!std::all_of(keys.begin(), keys.end(), [&](std::uint64_t key) { return servers_.of(key) == server_; }))
      throw MalformedMessage("a key belongs to another server");
    return {keys, push.array<float>(keys.size() * width_)};
  }

  void update(std::span<const Gradients> gradients, const UpdateContext& update_context) override {
    sums_.reset();
    for (const auto& [keys, values] : gradients) sums_.add(keys, values.data());
    sums_.apply(table_, update_context);
  }

  void update_late(const Gradients& gradients, const UpdateContext& update_context, Range missed) override {
    if (!recent_) recent_.emplace();
    for (std::size_t i = 0; i < gradients.keys.size(); ++i)
      by_misses_.at(recent_->touch(gradients.keys[i], missed)).push_back(i);
    const double unseen = std::max(1.0, static_cast<double>(missed.size()) / RecentUpdates::kSteps);
    for (std::size_t misses = 0; misses < by_misses_.size(); ++misses) {
      std::vector<std::size_t>& rows = by_misses_.at(misses);
      if (rows.empty()) continue;
      sums_.reset();
      for (const std::size_t i : rows) sums_.add(gradients.keys[i], gradients.values.data() + i * width_);
      sums_.apply(table_, damped(update_context, static_cast<double>(misses) * unseen, missed.end));
      rows.clear();
    }
  }

  void answer(const Request& request, std::uint64_t clock, Reader& items, Writer& reply) override {
    switch (request.operation) {
      case Operation::kPull:
        return pull(items.array<std::uint64_t>(), reply);
      case Operation::kPullEarly: {
        const std::span<const std::uint64_t> keys = items.array<std::uint64_t>();
        early_keys_[request.worker].assign(keys.begin(), keys.end());
        return pull(keys, reply);
      }
      case Operation::kRefresh:
        if (table_.policy().most_rows > 0) throw MalformedMessage("a table with a cap cannot be read early");
        found_.clear();
        for (const std::uint64_t key : early_keys_[request.worker]) found_.push_back(sums_.updated_row(key));
        return put_found(reply, [&](const void* row, float* out) { table_.shape().read(row, width_, out); });
      case Operation::kFind:
        find(items.array<std::uint64_t>());
        return put_found(reply, [&](const void* row, float* out) { table_.format().read_average(row, clock, out); });
      case Operation::kPage: {
        auto cursor = items.get<std::size_t>();
        const Page page = next_page(cursor, clock);
        reply.put(table_.rows(all_shards())).put(cursor).put_array(page.keys).put_array(page.weights);
        return;
      }
      case Operation::kWrite:
        return write(items.text(), clock, reply);
      default:
        throw MalformedMessage("tables have no such operation");
    }
  }

 private:
  Range all_shards() const { return {0, table_.shards()}; }

  void find(std::span<const std::uint64_t> keys) {
    found_.resize(keys.size());
    for (std::size_t first = 0; first < keys.size(); first += EmbeddingTable::kGroup)
      table_.find(keys.subspan(first, std::min(EmbeddingTable::kGroup, keys.size() - first)), found_.data() + first);
  }

  void pull(std::span<const std::uint64_t> keys, Writer& reply) {
    float* weights = reply.make_array<float>(keys.size() * width_).data();
    find(keys);
    for (std::size_t i = 0; i < keys.size(); ++i, weights += width_) {
      if (found_[i] != nullptr) {
        table_.shape().read(found_[i], width_, weights);
      } else {
        table_.initial_weights(keys[i], weights);
      }
    }
  }

  /// Replies with the rows that were found, whose weights `read(row, out)` gives.
  template <typename Read>
  void put_found(Writer& reply, const Read& read) {
    places_.clear();
    for (std::uint32_t place = 0; place < found_.size(); ++place) {
      if (found_[place] != nullptr) places_.push_back(place);
    }
    float* weights = reply.put_array(places_).make_array<float>(places_.size() * width_).data();
    for (std::size_t i = 0; i < places_.size(); ++i) read(found_[places_[i]], weights + i * width_);
  }

  Page next_page(std::size_t& cursor, std::uint64_t clock) {
    heartbeat_();
    const Page page = table_.sorted_rows(all_shards(), cursor, page_, clock);
    throw_unless_finite(page.weights);
    return page;
  }

  void write(const fs::path& path, std::uint64_t clock, Writer& reply) {
    std::error_code ignored;
    if (!fs::is_directory(path.parent_path(), ignored)) return;
    std::size_t cursor = 0;
    const std::size_t rows = table_.rows(all_shards());
    const StoredPart part = write_part(path, rows, table_.shape(), [&] { return next_page(cursor, clock); });
    reply.put(rows).put(part.checksum).put_array(part.blocks);
  }

  std::size_t server_;
  Sharding servers_;
  std::size_t width_;
  std::function<void()> heartbeat_;
  GrowingTable& table_;
  GradientSums sums_;
  std::optional<RecentUpdates> recent_;
  std::array<std::vector<std::size_t>, RecentUpdates::kSteps + 1> by_misses_;
  /// The keys of each worker's last `kPullEarly`.
  std::map<std::uint64_t, std::vector<std::uint64_t>> early_keys_;
  std::vector<const void*> found_;
  std::vector<std::uint32_t> places_;
  PageBuffer page_;
};

}  // namespace

std::unique_ptr<Store> Store::make(const StoreSpec& spec, std::size_t server, std::size_t servers,
                                   const std::function<void()>& heartbeat) {
  if (spec.table == nullptr) return std::make_unique<LayerStore>(*spec.layers);
  return std::make_unique<TableStore>(*spec.table, server, servers, heartbeat);
}

}  // namespace shoal
