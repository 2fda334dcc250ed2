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

/// The values that one server holds of either the dense parameters or one embedding table. The memory is shared with
/// the supervisor, and so outlasts the server.
struct StoreSpec {
  Consistency consistency = Consistency::kSync;
  std::optional<DenseSlice> layers;
  GrowingTable* table = nullptr;  ///< Null for dense parameters.
};

/// Returns the positions of the dense parameters that a server holds.
inline Range layers_on(std::size_t server, std::size_t servers, std::size_t size) {
  return share({0, size}, server, servers, kCacheLine / sizeof(float));
}

/// The gradients of one push. They borrow from the message, and dense parameters have no keys.
struct Gradients {
  std::span<const std::uint64_t> keys;
  std::span<const float> values;
};

/// Answers reads of, and applies gradients to, the values that one server holds of one part of the model.
class Store {
 public:
  static std::unique_ptr<Store> make(const StoreSpec& spec, std::size_t server, std::size_t servers,
                                     const std::function<void()>& heartbeat);
  virtual ~Store() = default;

  /// Reads the gradients from a push, or throws `MalformedMessage`.
  virtual Gradients parse(Reader& push) const = 0;
  /// Sums the gradients in their order, and takes one step of the optimizer.
  virtual void update(std::span<const Gradients> gradients, const UpdateContext& update_context) = 0;
  /// Takes one step with stale gradients, whose weights lacked the updates of the steps `missed`, just before this one.
  virtual void update_late(const Gradients& gradients, const UpdateContext& update_context, Range missed) = 0;
  /// Carries out any operation but a push, or throws `MalformedMessage`. The store has applied `clock` steps.
  virtual void answer(const Request& request, std::uint64_t clock, Reader& items, Writer& reply) = 0;
};

}  // namespace shoal
