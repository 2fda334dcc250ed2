#include <cmath>

#include "kernels/softmax.h"
#include "operators/operator.h"

// These operators read the lists of a list tensor in their order.

namespace shoal {
namespace {

/// Runs `op::ListLast`.
class ListLastOperator final : public Operator {
 public:
  using Op = op::ListLast;
  using Operator::Operator;

  void forward(TileState& state) override {
    const TileState::List& list = state.list(plan().graph().nodes()[input()].list.value());
    lasts_.resize(state.tile().rows());
    for (std::size_t row = 0; row < lasts_.size(); ++row) lasts_[row] = list.starts[row + 1] - 1;
    kernels::copy_or_add(lasts_.size(), {state.value(input()), lasts_.data()}, false, {state.output(result())});
  }

  void backward(TileState& state) override {
    kernels::copy_or_add(lasts_.size(), {state.gradient(result())}, true, {state.gradient(input()), lasts_.data()});
  }

 private:
  Buffer<std::uint32_t> lasts_;
};

/// Runs `op::ListAttention`, one query after the other.
class ListAttentionOperator final : public Operator {
 public:
  using Op = op::ListAttention;

  ListAttentionOperator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage)
      : Operator(plan, stage),
        field_(plan.graph().nodes()[input()].list.value()),
        width_(plan.graph().nodes()[input()].width),
        heads_(node().width / width_),
        points_(attributes<Op>().points) {
    for (std::size_t at = 0; at < heads_ * points_; ++at)
      priors_.push_back(
          -std::ldexp(std::log1p(static_cast<float>(at % points_)), 1 - 2 * static_cast<int>(at / points_)));
  }

  void forward(TileState& state) override {
    const TileState::List& list = state.list(field_);
    const kernels::ConstMatrix lines = state.value(input());
    const kernels::Matrix out = state.output(result());
    shares_.resize(heads_ * lines.rows);
    for (std::size_t row = 0; row < out.rows; ++row) std::fill_n(out.row(row), out.columns, 0.0F);
    for (std::size_t head = 0; head < heads_; ++head) {
      const kernels::Matrix shares = shares_of(head, lines.rows);
      kernels::multiply_add(lines.rows, {lines}, {of_head(state.value(input(1)), head), list.rows.data()}, false,
                            {shares});
      for (std::size_t row = 0; row < out.rows; ++row) {
        const std::span<float> own(shares.row(list.starts[row]), shares.row(list.starts[row + 1]));
        for (std::size_t i = 0; i < own.size(); ++i) {
          const std::size_t point = point_of(head, own.size() - 1 - i);
          own[i] += priors_[point] + state.weights()[offset() + point];
        }
        kernels::softmax(own, own.data());
      }
      kernels::multiply_add(lines.rows, {lines}, {shares}, true, {of_head(out, head), list.rows.data()});
    }
  }

  void backward(TileState& state) override {
    const TileState::List& list = state.list(field_);
    const kernels::ConstMatrix lines = state.value(input());
    const kernels::Matrix of_lines = state.gradient(input());
    of_logits_.resize(lines.rows);
    const kernels::Matrix of_logits{of_logits_.data(), lines.rows, 1, 1};
    for (std::size_t head = 0; head < heads_; ++head) {
      const kernels::Matrix shares = shares_of(head, lines.rows);
      const kernels::IndexedRows<const float> of_means{of_head(state.gradient(result()), head), list.rows.data()};
      kernels::multiply_add(lines.rows, of_means, {shares}, true, {of_lines});
      kernels::multiply_add(lines.rows, {lines}, of_means, false, {of_logits});
      for (std::size_t row = 0; row < state.tile().rows(); ++row) {
        const std::size_t end = list.starts[row + 1];
        float mean = 0;
        for (std::size_t i = list.starts[row]; i < end; ++i) mean += shares.data[i] * of_logits_[i];
        for (std::size_t i = list.starts[row]; i < end; ++i) {
          of_logits_[i] = shares.data[i] * (of_logits_[i] - mean);
          state.weight_gradients()[offset() + point_of(head, end - 1 - i)] += of_logits_[i];
        }
      }
      kernels::multiply_add(lines.rows, {of_head(state.value(input(1)), head), list.rows.data()}, {of_logits}, true,
                            {of_lines});
      kernels::multiply_add(lines.rows, {lines}, {of_logits}, true,
                            {of_head(state.gradient(input(1)), head), list.rows.data()});
    }
  }

 private:
  template <typename T>
  kernels::MatrixView<T> of_head(kernels::MatrixView<T> all, std::size_t head) const {
    return all.slice(head * width_, width_);
  }
  kernels::Matrix shares_of(std::size_t head, std::size_t lines) {
    return {shares_.data() + head * lines, lines, 1, 1};
  }
  std::size_t point_of(std::size_t head, std::size_t distance) const {
    return head * points_ + std::min(distance, points_ - 1);
  }

  std::size_t field_;
  std::size_t width_;
  std::size_t heads_;
  std::size_t points_;
  std::vector<float> priors_;  ///< This is the part of the bias that does not learn.
  Buffer<float> shares_;       ///< This is [heads, lines].
  Buffer<float> of_logits_;
};

}  // namespace

std::unique_ptr<Operator> make_list_operator(const ExecutionPlan& plan, const ExecutionPlan::Stage& stage) {
  return make_one_of<ListLastOperator, ListAttentionOperator>(plan, stage);
}

}  // namespace shoal
