#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/wire.h"
#include "embedding/growing_table.h"
#include "server/protocol.h"

namespace shoal {

/// One part of a model that is spread over servers: its layers, or a table.
struct StoreSpec {
  /// Passes each row that a table starts with to its argument.
  using Seed = std::function<void(const std::function<void(std::uint64_t key, const float* weights)>&)>;

  Optimizer optimizer;
  Pace pace = Pace::kSync;
  std::vector<float> layers;    ///< The first weights, if it is the layers.
  GrowingTable::Options table;  ///< Of width 0, unless it is a table.
  Seed seed;
};

/// The layers' positions that a server holds.
inline Range layers_on(std::size_t server, std::size_t servers, std::size_t size) {
  return share({0, size}, server, servers, kCacheLine / sizeof(float));
}

/// One worker's gradients.
struct Gradients {
  std::span<const std::uint64_t> keys;
  std::span<const float> values;
};

/// The weights and optimizer state that one server holds of a `StoreSpec`.
class Store {
 public:
  static std::unique_ptr<Store> make(const StoreSpec& spec, std::size_t server, std::size_t servers, Arena& arena,
                                     const std::function<void()>& beat);
  virtual ~Store() = default;

  /// Reads them from a push, or throws `MalformedMessage`.
  virtual Gradients parse(Reader& push) const = 0;
  /// Sums them in their order, and takes one step of the optimizer.
  virtual void update(std::span<const Gradients> gradients, const kernels::Step& step) = 0;
  /// Takes one step with gradients from weights that lacked the updates of the steps `missed`, which precede this one.
  virtual void update_late(const Gradients& gradients, const kernels::Step& step, Range missed) = 0;
  /// Carries out any operation but a push, or throws `MalformedMessage`.
  virtual void answer(const Request& request, Reader& items, Writer& reply) = 0;
};

}  // namespace shoal
