#pragma once

#include "shoal/export.h"
#include "shoal/results.h"

namespace shoal {

/// Hooks into the training loop. They run on the thread that called `train`, however many workers there are.
class SHOAL_API Callback {
 public:
  virtual ~Callback() = default;

  virtual void on_validation(const Validation& /*validation*/, bool /*is_best*/) {}
  virtual void on_epoch_end(const EpochRecord& /*record*/) {}
  /// Asked after the other hooks and many times a second between them. On true, all workers stop at the same
  /// step and the run ends in the usual way, with a model.
  virtual bool should_stop() { return false; }
};

}  // namespace shoal
