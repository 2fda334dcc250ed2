#include "model/captured_module.h"

#include <algorithm>

#include "data/column_keys.h"
#include "data/padding.h"
#include "shoal/error.h"

namespace shoal {

std::vector<std::uint64_t> CapturedModule::row_keys(const Field& field, std::size_t number) const {
  const std::shared_ptr<const Vocabularies> all = vocabularies();
  const Vocabulary& vocabulary = all->at(number);
  std::vector<std::uint64_t> keys(vocabulary.keys().begin(), vocabulary.keys().end());
  keys.resize(vocabulary.size(), kPadding);
  keys.back() = ColumnKeys(field.table).unknown();
  // No id has the key of padding that has an index of its own.
  if (const auto index = fillers.at(number).index; index && keys.at(*index) == kPadding) keys[*index] = ~keys.back();
  return keys;
}

void CapturedModule::check_fits(const Graph& graph, const Schema& schema) const {
  const std::vector<Field> fields = schema.fields();
  std::size_t outputs = 0;
  for (const Label& label : schema.labels) outputs += label.outputs();
  const auto is_in_row = [&](Place place) {
    return place.field < fields.size() && place.slot < fields[place.field].slots;
  };
  const std::vector<GraphInputs::Field>& own = graph.inputs().fields;
  if (places.size() != own.size() || fillers.size() != fields.size() || !std::ranges::all_of(places, is_in_row) ||
      std::ranges::any_of(own, &GraphInputs::Field::is_list) || graph.outputs() != outputs ||
      graph.embedding_width(0) == 0)
    throw InputError("the graph does not fit the model's columns and labels.");
}

}  // namespace shoal
