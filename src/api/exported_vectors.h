#pragma once

#include <functional>
#include <optional>

#include "data/source.h"
#include "model/tower.h"

namespace shoal {

/// Lists the vectors of a column's ids: a tower's, for the user or the item of a retrieval model, and else their
/// embeddings.
class ExportedVectors {
 public:
  /// Throws if the column has no vectors. `option` is what named it. The model is borrowed.
  ExportedVectors(const FrozenModel& model, const std::string& column, std::string_view option);

  std::size_t dim() const;
  /// Calls `use(id, vector)` for the ids that the model has kept, or that `source` has, as `known_ids` and
  /// `for_each_tower_vector` find them.
  void for_each(const Source* source, std::size_t threads, const Context& context,
                const std::function<void(std::string_view, std::span<const float>)>& use) const;

 private:
  const FrozenModel& model_;
  std::optional<Side> side_;
  Field field_;
};

}  // namespace shoal
