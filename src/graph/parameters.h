#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/range.h"
#include "base/safetensors.h"

namespace shoal {

/// Describes one dense tensor of a model: its name, its shape, its offset in the flat array of weights, and how it is
/// initialized.
struct Parameter {
  /// A tensor's kind decides its optimizer and its penalty.
  enum class Kind : std::uint8_t { kDeep, kDeepOffset, kWide, kOutputBias, kRunningStatistic, kWideSlopes };

  std::string name;
  Shape shape;
  std::size_t offset = 0;
  std::size_t size = 0;
  float initial_bound = 0;  ///< The weights start uniform within this of `initial_mean`.
  Kind kind = Kind::kDeep;
  float initial_mean = 0;
};

/// Says where a model's dense tensors lie in one flat array. Weights, gradients and optimizer state all follow this
/// layout, so exchanging and updating them needs no knowledge of the model.
class ParameterLayout {
 public:
  /// The limit on the dense weights of a model, and on the width of any of its tensors.
  static constexpr std::size_t kMostWeights = 250'000'000;

  /// Throws an `InputError` if `count` is over `kMostWeights`.
  static void check_size(std::size_t count);

  /// Adds a tensor, which starts on a cache line.
  void add(std::string name, Shape shape, float initial_bound, Parameter::Kind kind, float initial_mean = 0);

  /// Returns the ranges of the tensors with two axes, which are the weights of linear layers.
  const std::vector<Range>& matrices() const { return matrices_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  std::size_t size() const { return size_; }
  std::vector<float> initial_weights(std::uint64_t seed) const;

 private:
  std::vector<Parameter> parameters_;
  std::vector<Range> matrices_;
  std::size_t size_ = 0;
};

}  // namespace shoal
