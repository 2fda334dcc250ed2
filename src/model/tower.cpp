#include "model/tower.h"

namespace shoal {

Tower::Tower(const FrozenModel& model, Side side) {
  const Graph& whole = model.network->graph();
  std::vector<std::size_t> numbers;
  network_ = std::make_unique<Network>(
      whole.leading_to(whole.nodes().back().inputs.at(static_cast<std::size_t>(side)), numbers));
  const std::vector<Field> all = model.schema.fields();
  for (const std::size_t number : numbers) fields_.push_back(all[number]);
}

}  // namespace shoal
