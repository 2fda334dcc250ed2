#include "graph/parameters.h"

#include "base/buffer.h"
#include "base/messages.h"
#include "base/random.h"
#include "base/range.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {

void ParameterLayout::check_size(std::size_t count) {
  if (count <= kMostWeights) return;
  throw InputError(
      format_message("the layers would have over {}. Lower {--hidden} or {--dim}.", counted(kMostWeights, "weight")));
}

void ParameterLayout::add(std::string name, Shape shape, float initial_bound, Parameter::Kind kind,
                          float initial_mean) {
  std::size_t size = 1;
  for (const std::size_t extent : shape) size *= extent;
  const std::size_t offset = size_;
  size_ += round_up(size, kCacheLine / sizeof(float));
  check_size(size_);
  if (shape.size() == 2) matrices_.push_back({offset, offset + size});
  parameters_.push_back({std::move(name), std::move(shape), offset, size, initial_bound, kind, initial_mean});
}

std::vector<float> ParameterLayout::initial_weights(std::uint64_t seed) const {
  std::vector<float> weights(size_);
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    const Parameter& parameter = parameters_[index];
    const Random random = Random(seed, Stream::kLayers).at(index);
    for (std::size_t i = 0; i < parameter.size; ++i) {
      weights[parameter.offset + i] = parameter.initial_mean + parameter.initial_bound * random.symmetric(i);
    }
  }
  return weights;
}

}  // namespace shoal
