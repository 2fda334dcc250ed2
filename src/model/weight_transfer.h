#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "model/frozen_model.h"

namespace shoal {

/// Moves the weights of a model's layers into a model of the same kind with other columns, such that it predicts as
/// nearly the same as it can. A dense column that is new gets zeros. A new field keeps its first weights, because its
/// embeddings start close to 0, and the two could not learn if both were.
class WeightTransfer {
 public:
  /// It borrows both models, and does not look at the weights of `to`.
  WeightTransfer(const FrozenModel& from, const FrozenModel& to);

  /// Copies the values that belong to the tensor `parameter` of `to`. They are its weights, or one vector of an
  /// optimizer's state. `earlier` are those of `source`, the tensor of the same name in `from`.
  void copy(const Parameter& source, std::span<const float> earlier, const Parameter& parameter,
            std::span<float> values) const;
  /// That tensor, or null if `from` has none of that name.
  const Parameter* source_of(const Parameter& parameter) const;
  /// All weights of `to`. Those that are new are drawn with `seed`.
  std::vector<float> weights(std::uint64_t seed) const;

 private:
  /// For each place along an axis: where it was before, or one of these.
  using Places = std::vector<std::size_t>;
  static constexpr std::size_t kAsDrawn = SIZE_MAX;
  static constexpr std::size_t kZero = SIZE_MAX - 1;

  Places places_of(const Parameter::Axis& axis, const Parameter::Axis& earlier, std::size_t size,
                   std::size_t earlier_size) const;
  std::size_t place_within(const Parameter::Stretch& stretch, std::size_t index) const;

  const FrozenModel& from_;
  const FrozenModel& to_;
  Places dense_;
  Places fields_;
};

}  // namespace shoal
