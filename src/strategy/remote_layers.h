#pragma once

#include <vector>

#include "strategy/remote_store.h"

namespace shoal {

/// One worker's client for the dense parameters, of which each parameter server holds a slice. It asks for the next
/// weights right after it has pushed its gradients, and waits for them only when they are needed.
class RemoteLayers final : public LayerAccessor {
 public:
  RemoteLayers(const RemoteStore::Setup& setup, std::size_t size, std::size_t threads);

  void pull(const ReplicaStep& step) override;
  std::span<const float> weights() const override { return weights_; }
  std::vector<float> average() override;

  void post(const ReplicaStep& step) override;
  bool accepted() override { return store_.accepted(); }
  void catch_up(std::uint64_t steps) override;

 private:
  std::span<float> begin_gradients(std::size_t thread) override { return gradients_[thread]; }

  void receive();

  RemoteStore store_;
  Buffer<float> weights_;
  std::vector<Buffer<float>> gradients_;
  RemoteStore::Tickets asked_;
  std::vector<std::uint64_t> clocks_;  ///< Each server's clock when its slice of the weights was read.
  std::uint64_t least_clock_ = 0;      ///< A read must wait for this clock to see the worker's last step.
};

/// Reads all servers' slices between steps: their moving average, or the weights themselves if there is none.
std::vector<float> read_averaged_layers(Client& client, std::uint32_t store);

}  // namespace shoal
