#include "train/job.h"

#include <fmt/format.h>

#include <cmath>
#include <vector>

#include "base/clock.h"
#include "data/order.h"
#include "shoal/error.h"

namespace shoal {

Job::Job(const Group& group, const Rows& train_rows, const Rows& valid_rows, const LoopOptions& options)
    : group_(group),
      train_rows_(train_rows),
      valid_rows_(valid_rows),
      options_(options),
      shared_(group.arena().make<Shared>()),
      lanes_(group.arena().make_array<LaneTally>(group.lanes())),
      logits_(group.arena().make_array<float>(valid_rows.size())) {}

void Job::train(std::size_t lane, Learner& learner, const Segment& segment) const {
  const EpochOrder order(train_rows_.size(), options_.shuffle, options_.seed, segment.epoch);
  const auto batch_size = static_cast<std::size_t>(options_.batch_size);
  LaneTally& tally = lanes_[lane];
  std::vector<std::uint64_t> indices;
  Rows rows;
  for (std::uint64_t done = 0; done < segment.batches; ++done) {
    const std::size_t start = (segment.first_batch + done) * batch_size;
    const Range batch{start, std::min(start + batch_size, train_rows_.size())};
    const Range mine = share(batch, lane, group_.lanes());
    indices.resize(mine.size());
    for (std::size_t i = 0; i < mine.size(); ++i) indices[i] = order[mine.begin + i];
    rows.gather(train_rows_, indices);

    // A lane proposes a last step before that step's barrier, and all read it after. The first proposal wins.
    const std::uint64_t step = segment.steps_taken + done + 1;
    tally.step = step;
    if (std::uint64_t none = UINT64_MAX; shared_.stop_requested) shared_.last_step.compare_exchange_strong(none, step);
    const double loss = learner.step(rows, {segment.epoch, step - 1, batch.size(), mine.begin - batch.begin});
    if (!std::isfinite(loss)) {
      throw DivergedError(fmt::format("the loss is no longer finite at step {}. Lower --lr or --sparse-lr.", step));
    }
    tally.loss = tally.loss + loss;
    tally.rows += rows.size();
    ++tally.steps;
    if (done == 0 && lane == 0) shared_.first_step_at = now();
    if (shared_.last_step <= step) return;
  }
}

void Job::score(std::size_t lane, Learner& learner) const {
  // The pieces are the same for any number of lanes, and so are their logits, bit for bit.
  constexpr std::size_t kPieceRows = 512;
  const Range mine = share({0, valid_rows_.size()}, lane, group_.lanes(), kPieceRows);
  for (std::size_t first = mine.begin; first < mine.end; first += kPieceRows) {
    group_.beat(lane);
    learner.score(valid_rows_, {first, std::min(first + kPieceRows, mine.end)}, logits_.data() + first);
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
