#pragma once

#include <memory>
#include <span>
#include <vector>

#include "operators/plan.h"
#include "operators/tile.h"
#include "shoal/options.h"

namespace shoal {

/// A model's graph with the plan by which the CPU runs it. It holds no weights, and never changes.
class Network {
 public:
  explicit Network(Graph graph) : graph_(std::move(graph)), plan_(graph_) {}
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  const Graph& graph() const { return graph_; }
  const ExecutionPlan& plan() const { return plan_; }
  const ParameterLayout& layout() const { return graph_.layout(); }

 private:
  Graph graph_;
  ExecutionPlan plan_;
};

class Operator;
class SharedInputs;
class TileState;

/// Runs a network forward and backward on one thread, and holds that thread's tensors and scratch memory.
class NetworkRunner {
 public:
  /// The runner must not outlive the network.
  NetworkRunner(const Network& network, Precision precision);
  NetworkRunner(const NetworkRunner&) = delete;
  NetworkRunner& operator=(const NetworkRunner&) = delete;
  ~NetworkRunner();

  /// Writes the graph's outputs, as [rows, outputs].
  void forward(const float* weights, const Tile& tile, float* outputs);
  /// Follows `forward` of the same tile. Adds to `gradients`, which is laid out as the weights are, and to each table's
  /// `row_gradients`, which are laid out as the tile's rows of that table are.
  void backward(const Tile& tile, const float* output_gradients, float* gradients,
                std::span<float* const> row_gradients);

 private:
  const ExecutionPlan& plan_;
  std::unique_ptr<TileState> state_;
  std::vector<std::unique_ptr<Operator>> operators_;  ///< There is one for each stage of the plan.
  std::unique_ptr<SharedInputs> shared_;
};

}  // namespace shoal
