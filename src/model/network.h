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

/// The inputs that decide which units dropout drops: the step's random numbers, and the place of each of the tile's
/// rows in the global batch.
struct DropoutSeeds {
  Random step;
  const std::uint32_t* places = nullptr;
};

/// The input of one forward and backward pass: a few hundred rows, which go through all layers while they are in the
/// cache. With batch normalization, a tile is all that a thread has of the batch.
struct Tile {
  static constexpr std::size_t kMostRows = 512;

  kernels::ConstMatrix dense;            ///< These are the tile's dense values, scaled.
  const std::uint32_t* slots = nullptr;  ///< This is [rows, keys in a row], and indexes `table_rows`.
  const std::uint64_t* keys = nullptr;   ///< The keys have the shape of `slots`.
  const float* table_rows = nullptr;
  std::optional<DropoutSeeds> noise;  ///< This is set only in training.
  /// In the first tile, a backward pass overwrites the gradients of the layout's `matrices`, which spares filling them
  /// with zeros.
  bool is_first = false;
  /// If this is set, a backward pass may call it to say that it is done with the gradients from that offset on.
  std::function<void(std::size_t)> on_gradients;
  /// This replaces values with their sums over all tiles of the batch, which all call it together. It is unset if the
  /// batch has only this tile.
  std::function<void(std::span<double>)> sum_over_batch;
};

/// Runs a network forward and backward on one thread, and holds that thread's activations and scratch memory.
class NetworkRunner {
 public:
  virtual ~NetworkRunner() = default;

  virtual void forward(const float* weights, const Tile& tile, float* logits) = 0;
  /// Follows `forward` of the same tile. Adds to `gradients`, which is laid out as the weights are, and to
  /// `row_gradients`, which is laid out as the tile's table rows are.
  virtual void backward(const float* weights, const Tile& tile, const float* logit_gradients, float* gradients,
                        float* row_gradients) = 0;
};

/// Describes a built-in model's architecture: the layout of its dense parameters, the width of its embeddings, and how
/// to run it. A network holds no weights, and never changes.
class Network {
 public:
  virtual ~Network() = default;

  virtual const ParameterLayout& layout() const = 0;
  /// Returns the offset of the weight that is added to every logit.
  virtual std::size_t output_bias() const = 0;
  /// Returns the number of weights in a table row.
  virtual std::size_t table_width() const = 0;
  /// Returns how many of a table row's first weights are the embedding. What follows belongs to the wide part.
  virtual std::size_t embedding_width() const = 0;
  /// The runner must not outlive the network.
  virtual std::unique_ptr<NetworkRunner> make_runner(Precision precision) const = 0;
};

}  // namespace shoal
