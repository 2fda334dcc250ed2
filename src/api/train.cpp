#include "api/run.h"
#include "base/cpu.h"
#include "data/roles.h"
#include "data/text_source.h"
#include "shoal/shoal.h"

namespace shoal {

TrainResult train(const TrainOptions& options, const std::vector<Callback*>& callbacks, const Context& context) {
  const Run run(options, !options.valid.empty(), usable_cores(), context);
  const TextSource source(options.data, options.text);
  const auto valid = options.valid.empty() ? nullptr : std::make_unique<TextSource>(options.valid, options.text);
  const TrainingData data = run.prepare({source, valid.get(), infer_schema(source, options.columns)});
  auto [model, report] = run.fit_builtin(data, {.callbacks = callbacks});
  return {Model(std::move(model)), std::move(report)};
}

}  // namespace shoal
