#include "train/replica_runner.h"

#include <fmt/format.h>

#include <cmath>

#include "base/clock.h"
#include "base/messages.h"
#include "shoal/error.h"
#include "train/prefetched_batches.h"
#include "train/staged_rows.h"

namespace shoal {

ReplicaRunner::ReplicaRunner(const ReplicaGroup& group, const LocalRows& train_rows, const RowStore& valid_rows,
                             const LoopOptions& options, StepHook after_step, const NetworkAccess* async_access,
                             bool weighs_scores, std::size_t outputs)
    : group_(group),
      train_rows_(train_rows),
      valid_rows_(valid_rows),
      options_(options),
      weighs_scores_(weighs_scores),
      shared_(group.arena().make<Shared>()),
      replicas_(group.arena().make_array<ReplicaStats>(group.replicas())),
      histograms_(group.arena().make_array<Histogram>(
          options.progressive ? group.replicas() * valid_rows.shape().label_width : 0)),
      stopwatches_(group.arena().make_array<Stopwatch>(options.profile ? group.replicas() : 0)),
      outputs_(group.arena(), valid_rows.shape().label_width, outputs, group.replicas()),
      after_step_(std::move(after_step)),
      gather_(group),
      worker_states_(group),
      traces_(group) {
  if (async_access != nullptr) pool_.emplace(group, *async_access, train_rows, options);
}

ReplicaRunner::Replica ReplicaRunner::make_replica(std::size_t number, Trainable& trainable) const {
  return {number, trainable.make_learner(number), pool_ ? pool_->client_for(number) : nullptr, trainable.heads()};
}

void ReplicaRunner::train(const Replica& replica, const Segment& segment) const {
  if (segment.batches == 0) return replica.learner->synchronize();
  if (!options_.profile) return take_steps(replica, segment);
  Stopwatch::install(&stopwatches_[replica.number]);
  take_steps(replica, segment);
  Stopwatch::install(nullptr);
  traces_.write(replica.number, replica.learner->take_trace());
}

std::unique_ptr<Batches> ReplicaRunner::batches_of(const Replica& replica, const Segment& segment) const {
  if (pool_) return pool_->batches(segment, replica.batch_servers.get());
  if (train_rows_.staged != nullptr) return train_rows_.staged->batches(segment, replica.number, group_.replicas());
  const std::size_t threads = replica.learner->input_threads();
  const auto of_thread = [&](std::size_t thread) {
    return divided_batches(train_rows_, options_, segment, replica.number, group_.replicas(),
                           {thread, std::max<std::size_t>(threads, 1)});
  };
  if (threads == 0) return of_thread(0);
  return prefetched_batches(threads, of_thread, [&replica](const BatchSlice& slice) {
    replica.learner->stage(slice.rows, slice.places, slice.steps_taken);
  });
}

void ReplicaRunner::take_steps(const Replica& replica, const Segment& segment) const {
  Stopwatch::enter(Phase::kData);
  const std::unique_ptr<Batches> batches = batches_of(replica, segment);
  const auto take = [&](BatchSlice& slice) { return !(pool_ && shared_.stop_requested) && batches->next(slice); };
  const bool looks_ahead = replica.learner->looks_ahead();
  BatchSlice slice;
  BatchSlice next;
  std::vector<float> scores;
  TaskRows task_rows;
  for (bool more = batches->next(slice); more;) {
    more = looks_ahead && take(next);
    scores.resize(options_.progressive ? slice.rows.size() * count_outputs(replica.heads) : 0);
    const StepInfo info{segment.epoch,
                        slice.steps_taken,
                        slice.batch_rows,
                        slice.places,
                        more ? &next.rows : nullptr,
                        segment.last_validation,
                        segment.schedule.factor(slice.steps_taken),
                        scores.empty() ? nullptr : scores.data(),
                        options_.progressive};
    const bool was_last = take_step(replica, slice, info);
    for (std::size_t i = 0; !scores.empty() && i < replica.heads.size(); ++i) {
      task_rows.take(replica.heads, i, scores,
                     weighs_scores_ ? Targets::of(slice.rows) : Targets{slice.rows.labels.data()});
      histograms_[replica.number * replica.heads.size() + i].add(scale_of(replica.heads[i].task), task_rows.scores,
                                                                 task_rows.targets);
    }
    if (was_last) break;
    if (looks_ahead) {
      std::swap(slice, next);
    } else {
      more = take(slice);
    }
  }
  Stopwatch::enter(Phase::kExchange);
  finish_steps(replica);
  replica.learner->flush();
}

bool ReplicaRunner::take_step(const Replica& replica, const BatchSlice& slice, const StepInfo& info) const {
  const PhaseScope stepping(Phase::kOther);
  const std::uint64_t step = info.steps_taken + 1;
  ReplicaStats& stats = replicas_[replica.number];
  stats.step = step;
  // A replica proposes before a barrier of the step, and all read the result after it. The first proposal wins.
  if (std::uint64_t none = UINT64_MAX; shared_.stop_requested) shared_.last_step.compare_exchange_strong(none, step);
  double loss = replica.learner->step(slice.rows, info);
  add_loss(stats, loss);
  if (after_step_ || info.is_progressive) loss += finish_steps(replica);
  stats.rows += slice.rows.size();
  if (double none = 0; stats.steps++ == 0) shared_.first_step_at.compare_exchange_strong(none, now());
  return is_last(replica.number, info, loss);
}

void ReplicaRunner::add_loss(ReplicaStats& stats, double loss) {
  if (!std::isfinite(loss)) {
    throw DivergedError(
        format_message("the loss is no longer finite at step {}. Lower {--lr} or {--sparse-lr}.", stats.step.load()));
  }
  // Sums of so few digits are exact, so they do not depend on where the segments end.
  const auto rounded = static_cast<float>(loss);
  stats.loss = stats.loss + (std::isfinite(rounded) ? rounded : loss);
}

double ReplicaRunner::finish_steps(const Replica& replica) const {
  double sum = 0;
  while (const std::optional<double> loss = replica.learner->finish_step()) {
    add_loss(replicas_[replica.number], *loss);
    sum += *loss;
  }
  return sum;
}

bool ReplicaRunner::is_last(std::size_t replica, const StepInfo& info, double loss) const {
  if (after_step_) {
    const double mean = (pool_ ? loss : sum_over_replicas(replica, loss)) / static_cast<double>(info.batch_rows);
    if (replica % group_.threads() == 0 && after_step_(group_.rank_of(replica), info, mean)) request_stop();
  }
  if (pool_) return false;
  if (!after_step_ && group_.mesh() == nullptr) return shared_.last_step <= info.steps_taken + 1;

  // Agreeing with other hosts takes round trips, so without a hook it is done only now and then.
  constexpr std::uint64_t kStepsBetweenVotes = 16;
  if (!after_step_ && (info.steps_taken + 1) % kStepsBetweenVotes != 0) return false;
  if (sum_over_replicas(replica, shared_.stop_requested ? 1 : 0) == 0) return false;
  request_stop();
  return true;
}

double ReplicaRunner::sum_over_replicas(std::size_t replica, double value) const {
  double sum = 0;
  for (const std::string_view message : gather_(replica, Writer().put(value).bytes()))
    sum += Reader(message).get<double>();
  return sum;
}

Range ReplicaRunner::rows_of(std::size_t round) const {
  const std::size_t first = std::min(round * outputs_.round_rows(), valid_rows_.size());
  return {first, std::min(first + outputs_.round_rows(), valid_rows_.size())};
}

Scored ReplicaRunner::scored(std::size_t round) const {
  Scored result = outputs_.first(rows_of(round).size(), valid_rows_.shape());
  result.has_more = rows_of(round).end < valid_rows_.size();
  return result;
}

std::vector<Histogram> ReplicaRunner::progressive() const {
  std::vector<Histogram> all(valid_rows_.shape().label_width);
  for (std::size_t i = 0; i < histograms_.size(); ++i) all[i % all.size()].add(histograms_[i]);
  return all;
}

std::vector<ReplicaProfile> ReplicaRunner::take_times() const {
  const auto threads = static_cast<int>(group_.threads());
  std::vector<ReplicaProfile> times;
  times.reserve(stopwatches_.size());
  for (std::size_t replica = 0; replica < stopwatches_.size(); ++replica) {
    times.push_back({group_.rank_of(replica), static_cast<int>(replica) % threads, threads, replicas_[replica].rows,
                     replicas_[replica].loss, stopwatches_[replica].take(), std::string(traces_.read(replica))});
  }
  return times;
}

void ReplicaRunner::score(const Replica& replica, std::size_t round) const {
  const Range all = rows_of(round);
  const Range mine = share({0, all.size()}, replica.number, group_.replicas(), Outputs::kPieceRows);
  replica.learner->begin_scoring();
  Rows piece;
  for (std::size_t first = mine.begin; first < mine.end; first += Outputs::kPieceRows) {
    group_.heartbeat(replica.number);
    const Range range{first, std::min(first + Outputs::kPieceRows, mine.end)};
    valid_rows_.read({all.begin + range.begin, all.begin + range.end}, piece);
    outputs_.put_labels(range.begin, piece);
    replica.learner->score(piece, range, outputs_);
  }
  replica.learner->end_scoring();
}

void ReplicaRunner::begin(const Segment& segment) const {
  for (ReplicaStats& replica : replicas_) {
    replica.steps = 0;
    replica.rows = 0;
    replica.loss = 0;
  }
  std::ranges::fill(histograms_, Histogram());
  shared_.stop_requested = false;
  shared_.last_step = UINT64_MAX;
  if (pool_ && segment.batches > 0) pool_->open(segment);
}

std::vector<std::string> ReplicaRunner::worker_states() const {
  std::vector<std::string> all(group_.replicas());
  for (std::size_t replica = 0; replica < all.size(); ++replica) all[replica] = worker_states_.read(replica);
  return all;
}

SegmentStats ReplicaRunner::stats() const {
  SegmentStats total{.first_step_at = shared_.first_step_at, .stopped = shared_.stop_requested};
  for (const ReplicaStats& replica : replicas_) {
    // Where all replicas share a step, the first of the run counts it.
    if (pool_ || (&replica == replicas_.data() && group_.hosts().self() == 0)) total.steps += replica.steps;
    total.rows += replica.rows;
    total.loss += replica.loss;
  }
  add(group_.meter(), total.counters);
  return total;
}

}  // namespace shoal
