#include "model/deepfm.h"

#include <algorithm>

#include "kernels/interaction.h"
#include "model/layers.h"

namespace shoal {
namespace {

using kernels::ConstMatrix;
using kernels::Matrix;

class DeepFm final : public Network {
 public:
  DeepFm(const ModelOptions& options, std::size_t dense_columns, std::size_t sparse_columns)
      : fields_(sparse_columns),
        dim_(static_cast<std::size_t>(options.dim)),
        deep_(layout_, "deep", fields_ * dim_ + dense_columns, options.hidden, options.dropout),
        head_(layout_, "head", deep_.outputs(), linear_bound(deep_.outputs())),
        wide_(layout_, "wide", dense_columns, 0),
        bias_(layout_, "bias") {}

  const ParameterLayout& layout() const override { return layout_; }
  std::size_t output_bias() const override { return bias_.offset(); }
  std::size_t table_width() const override { return dim_ + 1; }
  std::unique_ptr<Pass> make_pass(Precision precision) const override {
    return std::make_unique<Run>(*this, precision);
  }

 private:
  class Run final : public Pass {
   public:
    Run(const DeepFm& model, Precision precision) : model_(model), deep_(precision) {}

    void forward(const float* weights, const Tile& tile, float* logits) override {
      const ConstMatrix dense = tile.dense;
      const Matrix input = input_.resize(dense.rows, embedded_columns() + dense.columns);
      kernels::fm_forward(fields(tile), tile.table_rows, input, sums_.resize(dense.rows, model_.dim_), logits);
      for (std::size_t row = 0; row < dense.rows; ++row) {
        std::copy_n(dense.row(row), dense.columns, input.row(row) + embedded_columns());
      }
      top_ = model_.deep_.forward(deep_, weights, input, tile.noise);
      model_.head_.forward(weights, top_, logits);
      model_.wide_.forward(weights, dense, logits);
      model_.bias_.forward(weights, {logits, dense.rows});
    }

    void backward(const float* weights, const Tile& tile, const float* logit_gradients, float* gradients,
                  float* row_gradients) override {
      model_.bias_.backward({logit_gradients, top_.rows}, gradients);
      model_.wide_.backward(tile.dense, logit_gradients, gradients);
      model_.head_.backward(top_, logit_gradients, gradients);
      const Matrix top_gradient = top_gradient_.resize(top_.rows, top_.columns);
      model_.head_.input_gradient(weights, logit_gradients, top_gradient);
      const ConstMatrix embedded_gradient = model_.deep_.backward(deep_, weights, input_.view(), top_gradient,
                                                                  embedded_columns(), gradients, tile.on_gradients);
      kernels::fm_backward(fields(tile), input_.view(), sums_.view(), logit_gradients, embedded_gradient,
                           row_gradients);
    }

   private:
    std::size_t embedded_columns() const { return model_.fields_ * model_.dim_; }
    kernels::Fields fields(const Tile& tile) const { return {tile.slots, model_.fields_, model_.dim_}; }

    const DeepFm& model_;
    Mlp::State deep_;
    Workspace input_;  ///< The embeddings, then the dense columns.
    Workspace sums_;
    ConstMatrix top_;
    Workspace top_gradient_;
  };

  ParameterLayout layout_;
  std::size_t fields_;
  std::size_t dim_;
  Mlp deep_;
  Readout head_;
  Readout wide_;
  OutputBias bias_;
};

}  // namespace

std::shared_ptr<const Network> make_deepfm(const ModelOptions& options, std::size_t dense_columns,
                                           std::size_t sparse_columns) {
  return std::make_shared<DeepFm>(options, dense_columns, sparse_columns);
}

}  // namespace shoal
