#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "base/random.h"
#include "kernels/matrix.h"
#include "model/parameters.h"
#include "shoal/options.h"

namespace shoal {

/// What picks the dropped units: the step's random numbers, and the place of each of the tile's rows in the global
/// batch.
struct DropoutSeeds {
  Random step;
  const std::uint32_t* places = nullptr;
};

/// A few hundred rows, which go through all layers while they are in the cache. With batch normalization, it is all
/// that a thread has of the batch.
struct Tile {
  static constexpr std::size_t kMostRows = 512;

  kernels::ConstMatrix dense;            ///< Scaled. Its rows are the tile's.
  const std::uint32_t* slots = nullptr;  ///< [rows, keys in a row], into `table_rows`.
  const std::uint64_t* keys = nullptr;   ///< Of the same shape.
  const float* table_rows = nullptr;
  std::optional<DropoutSeeds> noise;  ///< Set in training.
  /// Then a backward pass overwrites the gradients of the layout's `matrices`, which spares filling them with zeros.
  bool is_first = false;
  /// If set, a backward pass may call it to say that it is done with the gradients from that offset on.
  std::function<void(std::size_t)> on_gradients;
  /// Replaces values with their sums over all tiles of the batch, which all call it together. Unset if it is the only
  /// one.
  std::function<void(std::span<double>)> sum_over_batch;
};

/// One thread's memory and plans for running a network.
class NetworkRunner {
 public:
  virtual ~NetworkRunner() = default;

  virtual void forward(const float* weights, const Tile& tile, float* logits) = 0;
  /// Follows `forward` of the same tile. Adds to `gradients`, which is laid out as the weights are, and to
  /// `row_gradients`, which is laid out as the tile's table rows are.
  virtual void backward(const float* weights, const Tile& tile, const float* logit_gradients, float* gradients,
                        float* row_gradients) = 0;
};

/// A built-in model's shape and arithmetic. It holds no weights, and never changes.
class Network {
 public:
  virtual ~Network() = default;

  virtual const ParameterLayout& layout() const = 0;
  /// The offset of the weight that is added to every logit.
  virtual std::size_t output_bias() const = 0;
  /// Weights in a table row.
  virtual std::size_t table_width() const = 0;
  /// The first so many are the embedding. What follows belongs to the wide part.
  virtual std::size_t embedding_width() const = 0;
  /// The pass must not outlive the network.
  virtual std::unique_ptr<NetworkRunner> make_runner(Precision precision) const = 0;
};

}  // namespace shoal
