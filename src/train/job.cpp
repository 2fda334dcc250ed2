#include "train/job.h"

#include <fmt/format.h>

#include <cmath>

#include "base/clock.h"
#include "shoal/error.h"

namespace shoal {

Job::Job(const Group& group, const OwnRows& train_rows, const RowStore& valid_rows, const LoopOptions& options,
         StepHook after_step, const Access* free, bool weighs_scores)
    : group_(group),
      train_rows_(train_rows),
      valid_rows_(valid_rows),
      options_(options),
      weighs_scores_(weighs_scores),
      shared_(group.arena().make<Shared>()),
      lanes_(group.arena().make_array<LaneTally>(group.lanes())),
      histograms_(group.arena().make_array<Histogram>(options.progressive ? group.lanes() : 0)),
      stopwatches_(group.arena().make_array<Stopwatch>(options.profile ? group.lanes() : 0)),
      outputs_(group.arena()),
      after_step_(std::move(after_step)),
      gather_(group),
      memories_(group),
      traces_(group) {
  if (free != nullptr) pool_.emplace(group, *free, train_rows, options);
}

Job::Lane Job::make_lane(std::size_t number, Trainee& trainee) const {
  return {number, trainee.make_learner(number), pool_ ? pool_->client_for(number) : nullptr, trainee.scale()};
}

void Job::train(const Lane& lane, const Segment& segment) const {
  if (segment.batches == 0) return lane.learner->align();
  if (!options_.profile) return take_steps(lane, segment);
  Stopwatch::install(&stopwatches_[lane.number]);
  take_steps(lane, segment);
  Stopwatch::install(nullptr);
  traces_.write(lane.number, lane.learner->take_trace());
}

void Job::take_steps(const Lane& lane, const Segment& segment) const {
  Stopwatch::enter(Phase::kData);
  const std::unique_ptr<Batches> batches =
      pool_ ? pool_->batches(segment, lane.lenders.get())
            : divided_batches(train_rows_, options_, segment, lane.number, group_.lanes());
  const auto take = [&](Slice& slice) { return !(pool_ && shared_.stop_requested) && batches->next(slice); };
  const bool looks_ahead = lane.learner->looks_ahead();
  Slice slice;
  Slice next;
  std::vector<float> scores;
  for (bool more = batches->next(slice); more;) {
    more = looks_ahead && take(next);
    scores.resize(options_.progressive ? slice.rows.size() : 0);
    const StepInfo info{segment.epoch,
                        slice.steps_taken,
                        slice.batch_rows,
                        slice.places,
                        more ? &next.rows : nullptr,
                        segment.last_validation,
                        segment.schedule.factor(slice.steps_taken),
                        scores.empty() ? nullptr : scores.data()};
    const bool was_last = take_step(lane, slice, info);
    if (!scores.empty()) {
      histograms_[lane.number].add(lane.scale, scores,
                                   weighs_scores_ ? Targets::of(slice.rows) : Targets{slice.rows.labels.data()});
    }
    if (was_last) break;
    if (looks_ahead) {
      std::swap(slice, next);
    } else {
      more = take(slice);
    }
  }
  Stopwatch::enter(Phase::kExchange);
  lane.learner->rest();
}

bool Job::take_step(const Lane& lane, const Slice& slice, const StepInfo& info) const {
  const InPhase stepping(Phase::kOther);
  const std::uint64_t step = info.steps_taken + 1;
  LaneTally& tally = lanes_[lane.number];
  tally.step = step;
  // A lane proposes before a barrier of the step, and all read the result after it. The first proposal wins.
  if (std::uint64_t none = UINT64_MAX; shared_.stop_requested) shared_.last_step.compare_exchange_strong(none, step);
  const double loss = lane.learner->step(slice.rows, info);
  if (!std::isfinite(loss)) {
    throw DivergedError(fmt::format("the loss is no longer finite at step {}. Lower --lr or --sparse-lr.", step));
  }
  // Sums of so few digits are exact, so they do not depend on where the segments end.
  const auto rounded = static_cast<float>(loss);
  tally.loss = tally.loss + (std::isfinite(rounded) ? rounded : loss);
  tally.rows += slice.rows.size();
  if (double none = 0; tally.steps++ == 0) shared_.first_step_at.compare_exchange_strong(none, now());
  return is_last(lane.number, info, loss);
}

bool Job::is_last(std::size_t lane, const StepInfo& info, double loss) const {
  if (after_step_) {
    const double mean = (pool_ ? loss : sum_over_lanes(lane, loss)) / static_cast<double>(info.batch_rows);
    if (lane % group_.threads() == 0 && after_step_(group_.rank_of(lane), info, mean)) request_stop();
  }
  if (pool_) return false;
  if (!after_step_ && group_.mesh() == nullptr) return shared_.last_step <= info.steps_taken + 1;

  // Agreeing with other hosts takes round trips, so without a hook it is done only now and then.
  constexpr std::uint64_t kStepsBetweenVotes = 16;
  if (!after_step_ && (info.steps_taken + 1) % kStepsBetweenVotes != 0) return false;
  if (sum_over_lanes(lane, shared_.stop_requested ? 1 : 0) == 0) return false;
  request_stop();
  return true;
}

double Job::sum_over_lanes(std::size_t lane, double value) const {
  double sum = 0;
  for (const std::string_view message : gather_(lane, Writer().put(value).bytes()))
    sum += Reader(message).get<double>();
  return sum;
}

Range Job::rows_of(std::size_t round) const {
  const std::size_t first = std::min(round * Outputs::kRoundRows, valid_rows_.size());
  return {first, std::min(first + Outputs::kRoundRows, valid_rows_.size())};
}

Scored Job::scored(std::size_t round) const {
  Scored result = outputs_.first(rows_of(round).size(), valid_rows_.shape());
  result.has_more = rows_of(round).end < valid_rows_.size();
  return result;
}

Histogram Job::progressive() const {
  Histogram all;
  for (const Histogram& own : histograms_) all.add(own);
  return all;
}

std::vector<LaneTime> Job::take_times() const {
  const auto threads = static_cast<int>(group_.threads());
  std::vector<LaneTime> times;
  for (std::size_t lane = 0; lane < stopwatches_.size(); ++lane) {
    times.push_back({group_.rank_of(lane), static_cast<int>(lane) % threads, threads, lanes_[lane].rows,
                     lanes_[lane].loss, stopwatches_[lane].take(), std::string(traces_.read(lane))});
  }
  return times;
}

void Job::score(const Lane& lane, std::size_t round) const {
  // The pieces are the same for any number of lanes, and so are their outputs, bit for bit.
  constexpr std::size_t kPieceRows = 512;
  const Range all = rows_of(round);
  const Range mine = share({0, all.size()}, lane.number, group_.lanes(), kPieceRows);
  Rows piece;
  for (std::size_t first = mine.begin; first < mine.end; first += kPieceRows) {
    group_.beat(lane.number);
    const Range range{first, std::min(first + kPieceRows, mine.end)};
    valid_rows_.read({all.begin + range.begin, all.begin + range.end}, piece);
    outputs_.put_labels(range.begin, piece);
    lane.learner->score(piece, range, outputs_);
  }
  lane.learner->end_scoring();
}

void Job::begin(const Segment& segment) const {
  for (LaneTally& lane : lanes_) {
    lane.steps = 0;
    lane.rows = 0;
    lane.loss = 0;
  }
  std::ranges::fill(histograms_, Histogram());
  shared_.stop_requested = false;
  shared_.last_step = UINT64_MAX;
  if (pool_ && segment.batches > 0) pool_->open(segment);
}

std::vector<std::string> Job::memories() const {
  std::vector<std::string> all(group_.lanes());
  for (std::size_t lane = 0; lane < all.size(); ++lane) all[lane] = memories_.read(lane);
  return all;
}

Tally Job::tally() const {
  Tally total{.first_step_at = shared_.first_step_at, .stopped = shared_.stop_requested};
  for (const LaneTally& lane : lanes_) {
    // Where all lanes share a step, the first of the run counts it.
    if (pool_ || (&lane == lanes_.data() && group_.hosts().self() == 0)) total.steps += lane.steps;
    total.rows += lane.rows;
    total.loss += lane.loss;
  }
  add(group_.meter(), total.readings);
  return total;
}

}  // namespace shoal
