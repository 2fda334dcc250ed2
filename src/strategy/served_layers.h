#pragma once

#include <vector>

#include "strategy/served_part.h"

namespace shoal {

/// One worker's copy of dense weights of which each server holds a slice. It asks for the next ones right after it has
/// pushed its gradients, and waits for them only when it needs them.
class ServedLayers final : public LayerAccessor {
 public:
  ServedLayers(const ServedPart::Setup& setup, std::size_t size, std::size_t threads);

  void pull(const ReplicaStep& step) override;
  std::span<const float> weights() const override { return weights_; }

  void post(const ReplicaStep& step) override;
  bool accepted() override { return part_.accepted(); }
  void catch_up(std::uint64_t steps) override;

 private:
  std::span<float> begin_gradients(std::size_t thread) override { return gradients_[thread]; }

  void receive();

  ServedPart part_;
  Buffer<float> weights_;
  std::vector<Buffer<float>> gradients_;
  ServedPart::Tickets asked_;
  std::vector<std::uint64_t> clocks_;  ///< Of the weights.
};

/// Reads all servers' slices between steps.
std::vector<float> read_layers(Client& client, std::uint32_t store);

}  // namespace shoal
