#include "model/parameters.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/buffer.h"
#include "base/messages.h"
#include "base/random.h"
#include "base/range.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal {

std::size_t ParameterLayout::add(std::string name, Shape shape, float initial_bound, Parameter::Kind kind,
                                 float initial_mean) {
  constexpr std::size_t kMostWeights = 250'000'000;
  std::size_t size = 1;
  for (const std::size_t extent : shape) size *= extent;
  const std::size_t offset = size_;
  size_ += round_up(size, kCacheLine / sizeof(float));
  if (size_ > kMostWeights) {
    throw InputError(
        format_message("the layers would have over {}. Lower {--hidden} or {--dim}.", counted(kMostWeights, "weight")));
  }
  parameters_.push_back({std::move(name), std::move(shape), offset, size, initial_bound, kind, initial_mean});
  return offset;
}

std::size_t ParameterLayout::add_matrix(std::string name, Shape shape, float initial_bound) {
  const std::size_t offset = add(std::move(name), std::move(shape), initial_bound);
  matrices_.push_back({offset, offset + parameters_.back().size});
  return offset;
}

void ParameterLayout::set_axes(const std::string& name, Parameter::Axis columns, Parameter::Axis rows) {
  Parameter& parameter = *std::ranges::find(parameters_, name, &Parameter::name);
  parameter.columns = std::move(columns);
  parameter.rows = std::move(rows);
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
