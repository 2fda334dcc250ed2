#pragma once

#include <cstddef>
#include <span>
#include <unordered_set>
#include <vector>

#include "model/frozen_model.h"
#include "model/parameter_axes.h"

namespace shoal {

/// Copies the weights of a model's layers into a model of the same kind with other columns, so that the predictions
/// change as little as possible. The weights for a new dense input are 0. The weights for a new field keep their
/// random initial values: its embeddings start close to 0, and if the weights were 0 too, neither would get a useful
/// gradient.
class WeightTransfer {
 public:
  /// The transfer borrows both models, and does not look at the weights of `to`.
  WeightTransfer(const FrozenModel& from, const FrozenModel& to);

  /// Copies the values that belong to the tensor `parameter` of `to`. They are its weights, or one vector of an
  /// optimizer's state. `earlier` are those of `source`, its counterpart in `from`.
  void copy(const Parameter& source, std::span<const float> earlier, const Parameter& parameter,
            std::span<float> values) const;
  /// Returns the tensor of `from` that has the job of `parameter`, or null.
  const Parameter* source_of(const Parameter& parameter) const;
  /// Returns all weights of `to`. Those that are new are drawn with `seed`.
  std::vector<float> weights(std::uint64_t seed) const;

 private:
  /// Says for each place along an axis where it was before, or else `kKeepInitial` or `kZero`.
  using Places = std::vector<std::size_t>;
  static constexpr std::size_t kKeepInitial = SIZE_MAX;
  static constexpr std::size_t kZero = SIZE_MAX - 1;

  Places places_of(const Axis& axis, const Axis& earlier) const;

  const FrozenModel& from_;
  const FrozenModel& to_;
  std::map<std::string, ParameterAxes> earlier_axes_;
  std::map<std::string, ParameterAxes> axes_;
  std::map<std::string, const Parameter*> sources_;  ///< These are the tensors of `from`, by their identity.
  std::unordered_set<std::uint64_t> new_dense_;      ///< These are the keys of the dense inputs that start at 0.
};

}  // namespace shoal
