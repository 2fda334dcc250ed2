#include "base/cpu.h"
#include "data/roles.h"
#include "data/statistics.h"
#include "data/synth.h"
#include "data/text_source.h"
#include "shoal/shoal.h"

namespace shoal {

DataReport inspect(const std::vector<std::string>& data, const InspectOptions& options, const Context& context) {
  const TextSource source(data, options.text);
  return describe(source, infer_schema(source, options.columns), usable_cores(), context);
}

void synth(const SynthOptions& options, const Context& context) {
  write_synthetic_rows(options, usable_cores(), context);
}

}  // namespace shoal
