#include "model/pooling.h"

#include <algorithm>
#include <numeric>

#include "base/buffer.h"
#include "data/cells.h"

namespace shoal {
namespace {

class PoolingPass final : public Pass {
 public:
  PoolingPass(std::unique_ptr<Pass> inner, const std::vector<Field>& fields, std::size_t width)
      : inner_(std::move(inner)), fields_(fields), width_(width), slots_(Tile::kMostRows * fields.size()) {
    std::iota(slots_.begin(), slots_.end(), 0);
  }

  void forward(const float* weights, const Tile& tile, float* logits) override {
    clear(means_, tile);
    for_each_id(tile, [&](std::size_t mean, std::size_t row, float share) {
      for (std::size_t i = 0; i < width_; ++i) means_[mean + i] += share * tile.table_rows[row + i];
    });
    inner_->forward(weights, pooled(tile), logits);
  }

  void backward(const float* weights, const Tile& tile, const float* logit_gradients, float* gradients,
                float* row_gradients) override {
    clear(mean_gradients_, tile);
    inner_->backward(weights, pooled(tile), logit_gradients, gradients, mean_gradients_.data());
    for_each_id(tile, [&](std::size_t mean, std::size_t row, float share) {
      for (std::size_t i = 0; i < width_; ++i) row_gradients[row + i] += share * mean_gradients_[mean + i];
    });
  }

 private:
  void clear(Buffer<float>& values, const Tile& tile) const {
    values.resize(tile.dense.rows * fields_.size() * width_);
    std::fill(values.begin(), values.end(), 0.0F);
  }

  Tile pooled(Tile tile) const {
    tile.slots = slots_.data();
    tile.table_rows = means_.data();
    return tile;
  }

  /// Calls `use(where its field's mean starts, where its table row starts, its share of the mean)`.
  template <typename Use>
  void for_each_id(const Tile& tile, const Use& use) const {
    for (std::size_t mean = 0, first = 0; mean < tile.dense.rows * fields_.size(); ++mean) {
      const std::size_t slots = fields_[mean % fields_.size()].slots;
      const std::uint64_t* keys = tile.keys + first;
      const auto count = static_cast<std::size_t>(std::find(keys + 1, keys + slots, kPadding) - keys);
      for (std::size_t i = 0; i < count; ++i)
        use(mean * width_, tile.slots[first + i] * width_, 1 / static_cast<float>(count));
      first += slots;
    }
  }

  std::unique_ptr<Pass> inner_;
  const std::vector<Field>& fields_;
  std::size_t width_;
  Buffer<std::uint32_t> slots_;
  Buffer<float> means_;
  Buffer<float> mean_gradients_;
};

class Pooling final : public Network {
 public:
  Pooling(std::shared_ptr<const Network> inner, std::vector<Field> fields)
      : inner_(std::move(inner)), fields_(std::move(fields)) {}

  const ParameterLayout& layout() const override { return inner_->layout(); }
  std::size_t output_bias() const override { return inner_->output_bias(); }
  std::size_t table_width() const override { return inner_->table_width(); }

  std::unique_ptr<Pass> make_pass(Precision precision) const override {
    return std::make_unique<PoolingPass>(inner_->make_pass(precision), fields_, table_width());
  }

 private:
  std::shared_ptr<const Network> inner_;
  std::vector<Field> fields_;
};

}  // namespace

std::shared_ptr<const Network> with_pooling(std::shared_ptr<const Network> inner, std::vector<Field> fields) {
  return std::make_shared<Pooling>(std::move(inner), std::move(fields));
}

}  // namespace shoal
