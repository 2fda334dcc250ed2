#include "serving/served_model.h"

#include "base/text.h"
#include "recommend/item_set.h"

namespace shoal {

ServedModel::ServedModel(FrozenModel loaded, std::size_t threads)
    : model(std::make_shared<const FrozenModel>(std::move(loaded))),
      version(in_hex(model->version.checksum)),
      outputs(output_names(model->heads)),
      predictor(model) {
  if (model->catalog) index.emplace(*model, current_catalog(*model, {})->rows, threads);
}

}  // namespace shoal
