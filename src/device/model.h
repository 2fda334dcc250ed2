#pragma once

#include <deque>

#include "device/dense_parameters.h"
#include "device/table.h"
#include "model/frozen_model.h"
#include "model/table_keys.h"

namespace shoal::device {

/// Throws an `InputError` if a graph has an operator that only the CPU can run.
void require_device_operators(const Graph& graph);

/// What one worker's device holds of a built-in model: all dense parameters, and its own shard of each table.
class DeviceModel {
 public:
  /// Connects to the `peers`, and leaves the weights and the tables for the caller to fill. It borrows `model`.
  DeviceModel(std::unique_ptr<Device> own_device, const FrozenModel& model, OptimizerStack dense_optimizers,
              Precision precision, Peers all_peers = {})
      : device(std::move(own_device)),
        peers(std::move(all_peers)),
        plan(model.network->plan()),
        heads(model.heads),
        table_keys(TableKeys::all_of(model)),
        dense(*device, model.network->layout(), std::move(dense_optimizers), precision == Precision::kBf16) {
    require_device_operators(graph());
    if (peers.count > 1) device->connect(peers);
  }

  const Graph& graph() const { return plan.graph(); }

  // These work as the device's own do, and for a single worker too.
  void all_reduce(Reduction reduction, void* values, std::size_t count) const {
    if (peers.count > 1) device->all_reduce(reduction, values, count);
  }
  void all_to_all(std::span<const Bytes> outgoing, std::span<const Bytes> incoming) const {
    if (peers.count > 1) return device->all_to_all(outgoing, incoming);
    device->copy(Stream::kMain, incoming[0].data(), outgoing[0].data(), outgoing[0].size());
  }

  std::unique_ptr<Device> device;
  Peers peers;
  const ExecutionPlan& plan;
  const Heads& heads;
  std::vector<TableKeys> table_keys;
  DenseParameters dense;
  std::deque<DeviceTable> tables;
};

}  // namespace shoal::device
