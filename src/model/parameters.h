#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "base/safetensors.h"

namespace shoal {

struct Parameter {
  /// It decides on the optimizer and the penalty.
  enum class Kind : std::uint8_t { kDeep, kDeepOffset, kWide, kOutputBias, kStatistic };

  /// A segment is a run of places along one axis of a tensor that stand for one kind of input.
  struct Segment {
    enum class Kind : std::uint8_t {
      kDense,
      kEmbeddings,
      kFields,  ///< One place for each.
      kFieldPairs,
      kOuterProduct,
      kDenseVector,  ///< What DLRM makes of all dense columns.
    };

    Kind kind;
    std::size_t size;
  };
  /// It is empty if the axis does not depend on the model's columns.
  using Axis = std::vector<Segment>;

  std::string name;
  Shape shape;
  std::size_t offset = 0;
  std::size_t size = 0;
  float initial_bound = 0;  ///< It starts uniform within this of `initial_mean`.
  Kind kind = Kind::kDeep;
  float initial_mean = 0;
  Axis rows{};
  Axis columns{};  ///< Also the one axis of a vector.
};

/// Where a model's dense tensors lie in one flat array. Weights, gradients and optimizer state all follow it,
/// so exchanging and updating them needs no knowledge of the model.
class ParameterLayout {
 public:
  /// Returns the tensor's offset, which is that of a cache line.
  std::size_t add(std::string name, Shape shape, float initial_bound, Parameter::Kind kind = Parameter::Kind::kDeep,
                  float initial_mean = 0);
  /// The same for the weights of a linear layer.
  std::size_t add_matrix(std::string name, Shape shape, float initial_bound);

  /// Says what the axes of a tensor that was added stand for, so that a model with other columns can take its weights.
  void set_axes(const std::string& name, Parameter::Axis columns, Parameter::Axis rows = {});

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
