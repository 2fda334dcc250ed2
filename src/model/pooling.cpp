#include "model/pooling.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/buffer.h"
#include "data/cells.h"
#include "data/column_keys.h"

namespace shoal {
namespace {

/// Pools the embeddings of each multi-valued field into one, runs the inner network on the result, and spreads the
/// gradients back.
class PoolingRunner final : public NetworkRunner {
 public:
  PoolingRunner(std::unique_ptr<NetworkRunner> inner, const std::vector<Field>& fields, std::size_t width,
                Pooling pooling)
      : inner_(std::move(inner)), fields_(fields), width_(width), pooling_(pooling) {}

  void forward(const float* weights, const Tile& tile, float* logits) override {
    while (slots_.size() < tile.dense.rows * fields_.size())
      slots_.push_back(static_cast<std::uint32_t>(slots_.size()));
    reset(pools_, tile, pooling_ == Pooling::kMax ? -INFINITY : 0);
    for_each_id(tile, [&](std::size_t pool, std::size_t row, float share) {
      float* values = &pools_[pool];
      const float* own = tile.table_rows + row;
      for (std::size_t i = 0; i < width_; ++i)
        values[i] = pooling_ == Pooling::kMax ? std::max(values[i], own[i]) : values[i] + share * own[i];
    });
    inner_->forward(weights, pooled(tile), logits);
  }

  void backward(const float* weights, const Tile& tile, const float* logit_gradients, float* gradients,
                float* row_gradients) override {
    reset(pool_gradients_, tile, 0);
    inner_->backward(weights, pooled(tile), logit_gradients, gradients, pool_gradients_.data());
    for_each_id(tile, [&](std::size_t pool, std::size_t row, float share) {
      for (std::size_t i = 0; i < width_; ++i) {
        float& gradient = pool_gradients_[pool + i];
        if (pooling_ != Pooling::kMax) {
          row_gradients[row + i] += share * gradient;
        } else if (tile.table_rows[row + i] == pools_[pool + i]) {
          row_gradients[row + i] += std::exchange(gradient, 0);
        }
      }
    });
  }

 private:
  void reset(Buffer<float>& values, const Tile& tile, float value) const {
    values.resize(tile.dense.rows * fields_.size() * width_);
    std::fill(values.begin(), values.end(), value);
  }

  Tile pooled(Tile tile) const {
    tile.slots = slots_.data();
    tile.table_rows = pools_.data();
    return tile;
  }

  /// Calls `use(where its field's pool starts, where its table row starts, its share of the pool)`.
  template <typename Use>
  void for_each_id(const Tile& tile, const Use& use) const {
    for (std::size_t pool = 0, first = 0; pool < tile.dense.rows * fields_.size(); ++pool) {
      const std::size_t slots = fields_[pool % fields_.size()].slots;
      const std::uint64_t* keys = tile.keys + first;
      const auto count = static_cast<std::size_t>(std::find(keys + 1, keys + slots, kPadding) - keys);
      const float share = pooling_ == Pooling::kMean ? 1 / static_cast<float>(count) : 1;
      for (std::size_t i = 0; i < count; ++i) use(pool * width_, tile.slots[first + i] * width_, share);
      first += slots;
    }
  }

  std::unique_ptr<NetworkRunner> inner_;
  const std::vector<Field>& fields_;
  std::size_t width_;
  Pooling pooling_;
  std::vector<std::uint32_t> slots_;
  Buffer<float> pools_;
  Buffer<float> pool_gradients_;
};

/// A network for data with multi-valued columns, which pools each field's embeddings before an inner network sees them.
class PooledNetwork final : public Network {
 public:
  PooledNetwork(std::shared_ptr<const Network> inner, std::vector<Field> fields, Pooling pooling)
      : inner_(std::move(inner)), fields_(std::move(fields)), pooling_(pooling) {}

  const ParameterLayout& layout() const override { return inner_->layout(); }
  std::size_t output_bias() const override { return inner_->output_bias(); }
  std::size_t table_width() const override { return inner_->table_width(); }
  std::size_t embedding_width() const override { return inner_->embedding_width(); }

  std::unique_ptr<NetworkRunner> make_runner(Precision precision) const override {
    return std::make_unique<PoolingRunner>(inner_->make_runner(precision), fields_, table_width(), pooling_);
  }

 private:
  std::shared_ptr<const Network> inner_;
  std::vector<Field> fields_;
  Pooling pooling_;
};

}  // namespace

std::shared_ptr<const Network> with_pooling(std::shared_ptr<const Network> inner, std::vector<Field> fields,
                                            Pooling pooling) {
  return std::make_shared<PooledNetwork>(std::move(inner), std::move(fields), pooling);
}

}  // namespace shoal
