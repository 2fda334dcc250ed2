#pragma once

#include "kernels/matrix.h"
#include "model/tower.h"
#include "recommend/side_reader.h"

namespace shoal {

/// Gets the vectors of some rows, with the number of the first.
using VectorSink = std::function<void(std::size_t first, kernels::ConstMatrix vectors)>;

/// Preprocesses a copy of `rows` piece by piece, and passes a tower's vectors to `use`, on several threads at once.
void compute_vectors(const FrozenModel& model, const Tower& tower, const Rows& rows, std::size_t threads,
                     const VectorSink& use);

/// Returns the side whose id is that column of a retrieval model, or nothing for any other column or model.
std::optional<Side> side_with_id(const FrozenModel& model, const std::string& column);

/// Calls `use(id, vector)` for the distinct users or items of `source`. Without one, it takes all that the model knows.
void for_each_tower_vector(const FrozenModel& model, Side side, const Source* source, std::size_t threads,
                           const Context& context,
                           const std::function<void(std::string_view, std::span<const float>)>& use);

/// Tells which rows give a tower nothing to go on: an id that it has not learned, and no value in any other column.
class UnknownRows {
 public:
  /// It borrows the model.
  UnknownRows(const FrozenModel& model, Side side);

  /// The rows are joined, but not preprocessed.
  bool contains(const Rows& rows, std::size_t row) const;

 private:
  const FrozenModel& model_;
  std::optional<Field> id_;  ///< This is unset if the tower does not take the id.
  std::vector<Field> others_;
  std::vector<std::size_t> dense_;
};

}  // namespace shoal
