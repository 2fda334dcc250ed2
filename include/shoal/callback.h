#pragma once

#include "shoal/export.h"
#include "shoal/results.h"

namespace shoal {

/// Receives the events of the training loop, and can stop it. Its methods run on the thread that called `train`,
/// however many workers there are.
class SHOAL_API Callback {
 public:
  virtual ~Callback() = default;

  virtual void on_validation(const Validation& /*validation*/, bool /*is_best*/) {}
  virtual void on_epoch_end(const EpochRecord& /*record*/) {}
  virtual void on_publication(const Publication& /*publication*/) {}
  /// Returns true to end the run. All workers then stop at the same step, and the run ends in the usual way, with a
  /// model. It is called after the other hooks, and many times a second between them.
  virtual bool should_stop() { return false; }
};

}  // namespace shoal
