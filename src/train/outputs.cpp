#include "train/outputs.h"

#include "base/wire.h"

namespace shoal {

std::string pack(const Scored& scored) {
  const kernels::ConstMatrix& outputs = scored.outputs;
  Writer message;
  message.put(scored.has_more).put(outputs.rows).put(outputs.columns).put_array(scored.labels).put_array(scored.groups);
  message.put_array(scored.weights);
  return message.put_array(scored.scores()).take();
}

Scored unpack_scored(std::string_view message) {
  Reader items(message);
  const bool has_more = items.flag();
  const auto rows = items.get<std::size_t>();
  const auto width = items.get<std::size_t>();
  const std::span<const float> labels = items.array<float>();
  const std::span<const std::uint64_t> groups = items.array<std::uint64_t>();
  const std::span<const float> weights = items.array<float>();
  const kernels::ConstMatrix outputs{items.array<float>(rows * width).data(), rows, width, width};
  return {outputs, labels, groups, weights, has_more};
}

}  // namespace shoal
