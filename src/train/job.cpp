#include "train/job.h"

#include <fmt/format.h>

#include <cmath>
#include <vector>

#include "base/clock.h"
#include "data/order.h"
#include "shoal/error.h"

namespace shoal {

Job::Job(const Group& group, const Rows& train_rows, const Rows& valid_rows, const LoopOptions& options,
         StepHook after_step)
    : group_(group),
      train_rows_(train_rows),
      valid_rows_(valid_rows),
      options_(options),
      shared_(group.arena().make<Shared>()),
      lanes_(group.arena().make_array<LaneTally>(group.lanes())),
      outputs_(group.arena(), valid_rows.size()),
      after_step_(std::move(after_step)) {}

void Job::train(std::size_t lane, Learner& learner, const Segment& segment) const {
  const EpochOrder order(train_rows_.size(), options_.shuffle, options_.seed, segment.epoch);
  const auto batch_size = static_cast<std::size_t>(options_.batch_size);
  LaneTally& tally = lanes_[lane];
  std::vector<std::uint64_t> indices;
  Rows rows;
  for (std::uint64_t done = 0; done < segment.batches; ++done) {
    const Range batch = batch_positions(train_rows_.size(), batch_size, segment.first_batch + done);
    const Range mine = share(batch, lane, group_.lanes());
    order.gather(train_rows_, mine, indices, rows);

    const std::uint64_t step = segment.steps_taken + done + 1;
    tally.step = step;
    if (shared_.stop_requested) propose_last_step(step);
    const StepInfo info{segment.epoch, step - 1, batch.size(), mine.begin - batch.begin};
    const double loss = learner.step(rows, info);
    if (!std::isfinite(loss)) {
      throw DivergedError(fmt::format("the loss is no longer finite at step {}. Lower --lr or --sparse-lr.", step));
    }
    tally.loss = tally.loss + loss;
    tally.rows += rows.size();
    ++tally.steps;
    if (done == 0 && lane == 0) shared_.first_step_at = now();
    if (after_step_) run_hook(lane, info, loss);
    if (shared_.last_step <= step) break;
  }
  learner.rest();
}

void Job::propose_last_step(std::uint64_t step) const {
  // A lane proposes before a barrier of that step, and all read the result after it. The first proposal wins.
  std::uint64_t none = UINT64_MAX;
  shared_.last_step.compare_exchange_strong(none, step);
}

void Job::run_hook(std::size_t lane, const StepInfo& info, double loss) const {
  lanes_[lane].step_loss = loss;
  group_.barrier(lane);
  if (lane % group_.threads() == 0) {
    double sum = 0;
    for (const LaneTally& each : lanes_) sum += each.step_loss;
    if (after_step_(group_.worker_of(lane), info, sum / static_cast<double>(info.batch_rows))) {
      request_stop();
      propose_last_step(info.steps_taken + 1);
    }
  }
  group_.barrier(lane);
}

void Job::score(std::size_t lane, Learner& learner) const {
  // The pieces are the same for any number of lanes, and so are their outputs, bit for bit.
  constexpr std::size_t kPieceRows = 512;
  const Range mine = share({0, valid_rows_.size()}, lane, group_.lanes(), kPieceRows);
  for (std::size_t first = mine.begin; first < mine.end; first += kPieceRows) {
    group_.beat(lane);
    learner.score(valid_rows_, {first, std::min(first + kPieceRows, mine.end)}, outputs_);
  }
}

void Job::reset_tally() const {
  for (LaneTally& lane : lanes_) {
    lane.steps = 0;
    lane.rows = 0;
    lane.loss = 0;
  }
}

Tally Job::tally() const {
  Tally total{.steps = lanes_[0].steps, .first_step_at = shared_.first_step_at, .stopped = shared_.stop_requested};
  for (const LaneTally& lane : lanes_) {
    total.rows += lane.rows;
    total.loss += lane.loss;
  }
  return total;
}

}  // namespace shoal
