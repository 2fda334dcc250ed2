#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "operators/plan.h"

namespace shoal {

/// Knows which columns of the tensors' gradients a backward pass has written. The first writer of a column overwrites
/// it, which spares filling it with zeros. Where zeros are needed after all, `clear(columns)` is called to write them.
class WrittenGradients {
 public:
  /// The object borrows the plan.
  explicit WrittenGradients(const ExecutionPlan& plan) : plan_(plan), is_written_(plan.blocks().size()) {}

  void reset() {
    for (std::size_t i = 0; i < is_written_.size(); ++i) is_written_[i].assign(plan_.blocks()[i].width, 0);
  }

  bool has_any(std::size_t node) {
    const std::span<char> all = columns_of(node);
    return std::ranges::find(all, 1) != all.end();
  }

  /// Has all columns of a node's gradient cleared that nobody has written.
  template <typename Clear>
  void complete(std::size_t node, const Clear& clear) {
    const std::span<char> all = columns_of(node);
    for (auto first = std::ranges::find(all, 0); first != all.end();) {
      const auto end = std::find(first, all.end(), 1);
      clear(Range{static_cast<std::size_t>(first - all.begin()), static_cast<std::size_t>(end - all.begin())});
      std::fill(first, end, 1);
      first = std::find(end, all.end(), 0);
    }
  }

  /// Notes that the caller will write the first `columns`, and returns whether it must add to them.
  template <typename Clear>
  bool claim(std::size_t node, std::size_t columns, const Clear& clear) {
    const std::span<char> own = columns_of(node).first(columns);
    const auto written = static_cast<std::size_t>(std::ranges::count(own, 1));
    if (written > 0 && written < columns) complete(node, clear);
    std::ranges::fill(own, 1);
    return written > 0;
  }

 private:
  std::span<char> columns_of(std::size_t node) {
    const ExecutionPlan::Tensor& tensor = plan_.tensor(node);
    return std::span(is_written_[tensor.block]).subspan(tensor.first, plan_.graph().nodes()[node].width);
  }

  const ExecutionPlan& plan_;
  std::vector<std::vector<char>> is_written_;  ///< There is one for each block.
};

}  // namespace shoal
