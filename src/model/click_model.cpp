#include "model/click_model.h"

#include "kernels/interaction.h"
#include "model/layers.h"

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;

/// The network of every built-in model. Its logit is the sum of a bias and of the `LogitTerms` that the model has.
class ClickModel final : public Network {
 public:
  ClickModel(const LogitTerms& terms, const InputSizes& inputs, const ModelOptions& options)
      : inputs_(inputs),
        has_pairs_(terms.pairs),
        tower_(terms.tower != nullptr ? terms.tower(layout_, inputs, options) : nullptr),
        wide_(terms.wide ? std::optional(Readout(layout_, "wide", inputs.dense, Parameter::Kind::kWide))
                         : std::nullopt),
        bias_(layout_, "bias") {
    if (wide_) layout_.set_axes("wide.weight", {{Parameter::Segment::Kind::kDense, inputs.dense}});
  }

  const ParameterLayout& layout() const override { return layout_; }
  std::size_t output_bias() const override { return bias_.offset(); }
  std::size_t table_width() const override { return inputs_.dim + (wide_ ? 1 : 0); }
  std::size_t embedding_width() const override { return inputs_.dim; }
  std::unique_ptr<NetworkRunner> make_runner(Precision precision) const override {
    return std::make_unique<Runner>(*this, precision);
  }

 private:
  /// Runs a `ClickModel` forward and backward on one thread, and holds the activations between the two.
  class Runner final : public NetworkRunner {
   public:
    Runner(const ClickModel& model, Precision precision)
        : model_(model),
          tower_(model.tower_ ? model.tower_->make_runner(precision) : nullptr),
          zeros_(model.inputs_.embedded()) {}

    void forward(const float* weights, const Tile& tile, float* logits) override {
      const std::size_t rows = tile.dense.rows;
      const Matrix input = input_.resize(rows, tower_ ? model_.tower_->input_columns() : model_.inputs_.embedded());
      if (model_.has_pairs_) {
        kernels::fm_forward(fields(tile), tile.table_rows, input, sums_.resize(rows, model_.inputs_.dim), logits);
      } else {
        kernels::gather(fields(tile), tile.table_rows, input, logits);
      }
      if (tower_) tower_->forward(weights, tile, input, logits);
      if (model_.wide_) model_.wide_->forward(weights, tile.dense, logits);
      model_.bias_.forward(weights, {logits, rows});
    }

    void backward(const float* weights, const Tile& tile, const float* logit_gradients, float* gradients,
                  float* row_gradients) override {
      const std::size_t rows = tile.dense.rows;
      model_.bias_.backward({logit_gradients, rows}, gradients);
      if (model_.wide_) model_.wide_->backward(tile.dense, logit_gradients, gradients);
      const ConstMatrix from_above = tower_ ? tower_->backward(weights, tile, input_.view(), logit_gradients, gradients)
                                            : ConstMatrix{zeros_.data(), rows, zeros_.size(), 0};
      if (model_.has_pairs_) {
        kernels::fm_backward(fields(tile), input_.view(), sums_.view(), logit_gradients, from_above, row_gradients);
      } else {
        kernels::scatter(fields(tile), logit_gradients, from_above, row_gradients);
      }
    }

   private:
    kernels::FieldSlots fields(const Tile& tile) const {
      return {tile.slots, model_.inputs_.fields, model_.inputs_.dim, model_.wide_.has_value()};
    }

    const ClickModel& model_;
    std::unique_ptr<Tower::Runner> tower_;
    Workspace input_;
    Workspace sums_;
    std::vector<float> zeros_;
  };

  ParameterLayout layout_;
  InputSizes inputs_;
  bool has_pairs_;
  std::unique_ptr<Tower> tower_;
  std::optional<Readout> wide_;
  OutputBias bias_;
};

}  // namespace

std::shared_ptr<const Network> make_click_model(const LogitTerms& terms, const InputSizes& inputs,
                                                const ModelOptions& options) {
  return std::make_shared<ClickModel>(terms, inputs, options);
}

}  // namespace shoal
