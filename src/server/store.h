#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/wire.h"
#include "embedding/growing_table.h"
#include "optim/dense_slice.h"
#include "server/protocol.h"

namespace shoal {

/// What one server holds of a part of a model. The memory is shared with its supervisor, and so outlasts the server.
struct StoreSpec {
  Consistency consistency = Consistency::kSync;
  std::optional<DenseSlice> layers;
  GrowingTable* table = nullptr;  ///< Null for the layers.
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

/// Reads and updates a `StoreSpec`.
class Store {
 public:
  static std::unique_ptr<Store> make(const StoreSpec& spec, std::size_t server, std::size_t servers,
                                     const std::function<void()>& heartbeat);
  virtual ~Store() = default;

  /// Reads them from a push, or throws `MalformedMessage`.
  virtual Gradients parse(Reader& push) const = 0;
  /// Sums them in their order, and takes one step of the optimizer.
  virtual void update(std::span<const Gradients> gradients, const UpdateContext& tick) = 0;
  /// Takes one step with gradients from weights that lacked the updates of the steps `missed`, which precede this one.
  virtual void update_late(const Gradients& gradients, const UpdateContext& tick, Range missed) = 0;
  /// Carries out any operation but a push, or throws `MalformedMessage`.
  virtual void answer(const Request& request, Reader& items, Writer& reply) = 0;
};

}  // namespace shoal
