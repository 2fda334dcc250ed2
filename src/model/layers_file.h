#pragma once

#include "base/safetensors.h"
#include "operators/network.h"

// These functions store a network's dense parameters in a file, each as a tensor of its name.

namespace shoal {

/// The tensors borrow from the `weights`.
inline std::vector<TensorView> layer_tensors(const Network& network, std::span<const float> weights) {
  std::vector<TensorView> tensors;
  for (const Parameter& parameter : network.layout().parameters())
    tensors.emplace_back(parameter.name, parameter.shape, weights.subspan(parameter.offset, parameter.size));
  return tensors;
}

inline std::vector<float> read_layers(const Network& network, const SafetensorsFile& file) {
  // A damaged manifest may describe more weights than any memory holds.
  for (const Parameter& parameter : network.layout().parameters()) file.floats(parameter.name, parameter.shape);
  std::vector<float> weights(network.layout().size());
  for (const Parameter& parameter : network.layout().parameters())
    std::ranges::copy(file.floats(parameter.name, parameter.shape), weights.data() + parameter.offset);
  return weights;
}

}  // namespace shoal
