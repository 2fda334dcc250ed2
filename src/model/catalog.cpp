#include "model/catalog.h"

#include "base/checks.h"
#include "model/deepfm.h"
#include "model/pooling.h"

namespace shoal {

void check(const ModelOptions& options) {
  require_choice("--model", options.name, {"deepfm"});
  require_between("--dim", options.dim, 1, 4096);
  require_between("the number of layers in --hidden", options.hidden.size(), 1, 64);
  for (const int units : options.hidden) require_between("each size in --hidden", units, 1, 65536);
  require(options.dropout >= 0 && static_cast<float>(options.dropout) < 1, "--dropout", "at least 0 and below 1",
          options.dropout);
}

std::shared_ptr<const Network> make_network(const ModelOptions& options, const Schema& schema) {
  check(options);
  const std::vector<Field> fields = schema.fields();
  const std::shared_ptr<const Network> network = make_deepfm(options, schema.count(Role::kDense), fields.size());
  return schema.count(Role::kMulti) > 0 ? with_pooling(network, fields) : network;
}

}  // namespace shoal
