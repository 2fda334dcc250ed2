#include "files/synth.h"

#include "base/cpu.h"
#include "shoal/shoal.h"

namespace shoal {

void synth(const SynthOptions& options, const Context& context) {
  write_synthetic_rows(options, usable_cores(), context);
}

}  // namespace shoal
