#pragma once

#include <cstdint>
#include <memory>

#include "base/range.h"
#include "comm/group.h"
#include "data/rows.h"

// What the training loop trains. A built-in model is one such thing; the loop knows nothing else about it.

namespace shoal {

struct StepInfo {
  int epoch = 0;
  std::uint64_t steps_taken = 0;  ///< Before this one, since the start of the run.
  std::size_t batch_rows = 0;     ///< Of all lanes together. Gradients are means over these.
  std::size_t first_row = 0;      ///< Where this lane's rows start in the batch.
};

/// One lane's part in training. It is made, used and destroyed on that lane's thread.
class Learner {
 public:
  virtual ~Learner() = default;

  /// Takes one step together with the other lanes, even if `rows` is empty, and passes at least one barrier.
  /// Returns the sum of the rows' losses.
  virtual double step(const Rows& rows, const StepInfo& info) = 0;
  /// Writes the logits of `range` from `logits[0]` on. It needs no other lane.
  virtual void score(const Rows& rows, Range range, float* logits) = 0;
};

/// The model as a whole. It is made before the workers start, and keeps what they share in the group's arena.
class Trainee {
 public:
  virtual ~Trainee() = default;

  virtual std::unique_ptr<Learner> make_learner(std::size_t lane) = 0;
  /// Makes the present weights the result of the run. It is called on the supervisor while the lanes rest.
  virtual void keep() = 0;
};

}  // namespace shoal
