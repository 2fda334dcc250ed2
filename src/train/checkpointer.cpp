#include "train/checkpointer.h"

#include "base/checks.h"
#include "comm/aborted.h"
#include "optim/optimizer.h"

namespace shoal {
namespace {

constexpr std::array<std::size_t, 1> kFirstHost = {0};

}  // namespace

void check(const CheckpointOptions& options) {
  if (options.every) require(*options.every >= 1, "--checkpoint-every", "at least 1", *options.every);
  require(options.seconds > 0, "--checkpoint-seconds", "above 0", options.seconds);
  require(options.keep >= 0, "--keep-checkpoints", "0 or more", options.keep);
}

Checkpointer::Checkpointer(const CheckpointOptions& options, const fs::path& run_folder,
                           std::optional<Checkpoint> resumed, std::function<void()> after_each)
    : options_(options), after_each_(std::move(after_each)) {
  if (!run_folder.empty() && options.keep > 0) shelf_.emplace(run_folder);
  if (!resumed) return;
  adopt(std::move(*resumed));
  // Even without a step, the folder must end with a checkpoint of this run.
  if (shelf_ && !shelf_->ends_with(*latest_)) latest_key_ = {};
}

Checkpointer::Key Checkpointer::key_of(const Position& position) {
  return {position.steps, position.validations.size(), position.history.size()};
}

void Checkpointer::adopt(Checkpoint checkpoint) {
  const Position position = Position::from_json(checkpoint.entry("position"));
  latest_best_ = position.best_step();
  latest_key_ = key_of(position);
  latest_ = std::move(checkpoint);
}

std::uint64_t Checkpointer::steps_until_due(std::uint64_t steps_taken) const {
  if (!shelf_ || !options_.every) return UINT64_MAX;
  const auto every = static_cast<std::uint64_t>(*options_.every);
  return every - steps_taken % every;
}

bool Checkpointer::is_due(const Position& position, bool is_wanted) {
  const bool busy = is_busy();
  if (!shelf_ || position.steps == 0 || key_of(position) == (busy ? started_key_ : latest_key_)) return false;
  return is_wanted || steps_until_due(position.steps - 1) == 1 || (!busy && now() >= started_at_ + options_.seconds);
}

Reading Checkpointer::reading() const {
  return knows_changes_ && latest_->can_be_extended() ? Reading::kChanges : Reading::kAll;
}

void Checkpointer::start(Task task) {
  started_at_ = now();
  started_key_ = key_of(task.position);
  abandoned_ = false;
  writing_ =
      std::async(std::launch::async, [this, task = std::move(task), which = reading()] { return write(task, which); });
  knows_changes_ = false;
}

bool Checkpointer::is_busy() {
  if (!writing_.valid()) return false;
  if (writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return true;
  has_failed_ = true;
  adopt(writing_.get());
  has_failed_ = false;
  knows_changes_ = true;
  return false;
}

void Checkpointer::wait(const std::function<void()>& poll) {
  while (is_busy()) {
    poll();
    writing_.wait_for(std::chrono::milliseconds(20));
  }
}

void Checkpointer::abandon() noexcept {
  if (!writing_.valid()) return;
  abandoned_ = true;
  try {
    adopt(writing_.get());
  } catch (...) {
    // Whatever ends the attempt is the error to report.
  }
}

Checkpoint Checkpointer::write(const Task& task, Reading reading) const {
  const Snapshot& snapshot = *task.snapshot;
  CheckpointWriter writer(shelf_->path_of(snapshot.steps), snapshot);
  for (const SavedTable& table : snapshot.tables) {
    writer.add_table(table, reading == Reading::kChanges ? &*latest_ : nullptr);
    circulate(table, reading, kFirstHost, task.route, [&](const Page& page) {
      if (abandoned_) throw Aborted();
      throw_unless_finite(page.weights);
      writer.add_page(page);
    });
  }
  for (const SavedTensor& tensor : snapshot.layers) throw_unless_finite(tensor.values);

  const std::optional<std::uint64_t> best = task.position.best_step();
  if (best && has_model_of(*best)) {
    writer.add_model_of(*latest_);
  } else if (best) {
    writer.add_model(task.save_model);
  }
  Checkpoint written = writer.commit({{"run", task.identity}, {"position", task.position.to_json()}},
                                     [&] { shelf_->remove_beyond(latest_); });
  shelf_->prune(static_cast<std::size_t>(options_.keep), best);
  if (after_each_) after_each_();
  return written;
}

void Checkpointer::send_rows(const Snapshot& snapshot, Reading reading, const Route& route) {
  for (const SavedTable& table : snapshot.tables)
    circulate(table, reading, kFirstHost, route, [](const Page& /*none*/) {});
}

}  // namespace shoal
