#include "api/exported_vectors.h"

#include "model/model_options.h"
#include "model/vectors.h"
#include "recommend/tower_vectors.h"

namespace shoal {

ExportedVectors::ExportedVectors(const FrozenModel& model, const std::string& column, std::string_view option)
    : model_(model), side_(side_with_id(model, column)) {
  if (model.captured)
    throw InputError("vectors are exported from built-in models. Those of a captured module are in its own tables.");
  require_model_takes(model.options.name, "--vectors");
  if (!side_) field_ = field_with_ids(model.schema, column, option);
}

std::size_t ExportedVectors::dim() const {
  return side_ ? Tower(model_, *side_).dim() : model_.network->graph().embedding_width(table_of(model_, field_));
}

void ExportedVectors::for_each(const Source* source, std::size_t threads, const Context& context,
                               const std::function<void(std::string_view, std::span<const float>)>& use) const {
  if (side_) return for_each_tower_vector(model_, *side_, source, threads, context, use);
  for_each_known_row(
      model_, field_, *known_ids(model_, source, threads, context),
      [&, width = dim()](std::string_view id, std::span<const float> row) { use(id, row.first(width)); });
}

}  // namespace shoal
