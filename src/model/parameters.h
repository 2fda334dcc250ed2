#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "base/safetensors.h"

namespace shoal {

/// Describes one dense tensor of a model: its name, its shape, its offset in the flat array of weights, and how it is
/// initialized.
struct Parameter {
  /// A tensor's kind decides its optimizer and its penalty.
  enum class Kind : std::uint8_t { kDeep, kDeepOffset, kWide, kOutputBias, kStatistic };

  /// A segment is a run of places along one axis of a tensor that stand for one kind of input.
  struct Segment {
    enum class Kind : std::uint8_t {
      kDense,
      kEmbeddings,
      kFields,  ///< Each field has one place.
      kFieldPairs,
      kOuterProduct,
      kDenseVector,  ///< This is the vector that DLRM makes of all dense columns.
    };

    Kind kind;
    std::size_t size;
  };
  /// An axis is empty if it does not depend on the model's columns.
  using Axis = std::vector<Segment>;

  std::string name;
  Shape shape;
  std::size_t offset = 0;
  std::size_t size = 0;
  float initial_bound = 0;  ///< The weights start uniform within this of `initial_mean`.
  Kind kind = Kind::kDeep;
  float initial_mean = 0;
  Axis rows{};
  Axis columns{};  ///< The one axis of a vector is here too.
};

/// Says where a model's dense tensors lie in one flat array. Weights, gradients and optimizer state all follow this
/// layout, so exchanging and updating them needs no knowledge of the model.
class ParameterLayout {
 public:
  /// Adds a tensor and returns its offset, which is the start of a cache line.
  std::size_t add(std::string name, Shape shape, float initial_bound, Parameter::Kind kind = Parameter::Kind::kDeep,
                  float initial_mean = 0);
  /// Adds the weights of a linear layer as `add` does, and lists them among `matrices`.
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
