#include "train/checkpointer.h"

#include <fmt/format.h>

#include "base/atomic_files.h"
#include "base/checks.h"
#include "base/json.h"
#include "comm/aborted.h"
#include "optim/optimizer.h"

namespace shoal {

Checkpointer::Checkpointer(const CheckpointOptions& options, const fs::path& run_folder,
                           std::optional<Checkpoint> resumed, std::function<void()> after_each,
                           std::shared_ptr<const PageStore> store)
    : options_(options), after_each_(std::move(after_each)), store_(std::move(store)) {
  if (!run_folder.empty() && options.keep > 0) checkpoints_.emplace(run_folder);
  go_back_to(std::move(resumed));
}

void Checkpointer::go_back_to(std::optional<Checkpoint> checkpoint) {
  latest_ = std::move(checkpoint);
  const Position position = latest_ ? Position::from_json(latest_->read_entry("position")) : Position();
  latest_best_ = position.best_step();
  latest_key_ = key_of(position);
  // Even without a step, the folder must end with a checkpoint of this run.
  if (checkpoints_ && latest_ && !checkpoints_->ends_with(*latest_)) latest_key_ = {};
}

Checkpointer::Key Checkpointer::key_of(const Position& position) {
  return {position.steps, position.validations.size(), position.history.size()};
}

void Checkpointer::adopt(std::optional<Checkpoint> written) {
  if (!written) return;
  latest_best_ = started_best_;
  latest_key_ = started_key_;
  latest_ = std::move(written);
  has_written_ = true;
  if (held_best_ == latest_best_) return;
  held_.reset();
  held_folder_.reset();
}

void Checkpointer::require_full_checkpoint() {
  knows_changes_ = false;
  history_ = validations_ = {};
}

void Checkpointer::hold_model() {
  if (!latest_best_) return;
  held_folder_ = checkpoints_ ? make_scratch_folder(checkpoints_->folder().parent_path()) : nullptr;
  held_ = held_folder_ ? latest_->link_model_into(held_folder_->path()) : *latest_;
  held_best_ = latest_best_;
}

std::optional<fs::path> Checkpointer::held_model(std::uint64_t step) const {
  return held_ && held_best_ == step ? held_->model() : std::nullopt;
}

std::uint64_t Checkpointer::steps_until_due(std::uint64_t steps_taken) const {
  if (!checkpoints_ || !options_.every) return UINT64_MAX;
  const auto every = static_cast<std::uint64_t>(*options_.every);
  return every - steps_taken % every;
}

bool Checkpointer::is_due(const Position& position, bool is_wanted) {
  const bool busy = is_busy();
  if (!checkpoints_ || position.steps == 0 || key_of(position) == (busy ? started_key_ : latest_key_)) return false;
  if (!busy && must_be_repeated()) return true;
  return is_wanted || steps_until_due(position.steps - 1) == 1 || (!busy && now() >= started_at_ + options_.seconds);
}

ReadMode Checkpointer::read_mode() const {
  return knows_changes_ && latest_->can_be_extended() ? ReadMode::kChanges : ReadMode::kAll;
}

void Checkpointer::start(Task task) {
  started_at_ = now();
  started_key_ = key_of(task.position);
  started_best_ = task.position.best_step();
  abandoned_ = false;
  reads_rows_ = true;
  writing_ = std::async(std::launch::async,
                        [this, task = std::move(task), which = read_mode()] { return write(task, which); });
  knows_changes_ = false;
}

bool Checkpointer::is_busy() {
  if (!writing_.valid()) return false;
  if (writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return true;
  has_failed_ = true;
  adopt(writing_.get());
  has_failed_ = false;
  knows_changes_ = !must_be_repeated();
  return false;
}

void Checkpointer::wait(const std::function<void()>& poll) {
  while (is_busy()) {
    poll();
    writing_.wait_for(std::chrono::milliseconds(20));
  }
}

void Checkpointer::wait_for_rows(const std::function<void()>& poll) {
  while (is_busy() && reads_rows_) {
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

std::optional<Checkpoint> Checkpointer::write(const Task& task, ReadMode read_mode) {
  constexpr int kMostFailedTries = 3;
  const auto note_failure = [&](const InputError& error) {
    if (++failed_tries_ >= kMostFailedTries) throw Error(error.message());
    notice_ = fmt::format("{} The next checkpoint is written whole.", error.what());
    read_mode = ReadMode::kAll;
  };
  std::optional<Checkpoint> written;
  CheckpointCoordinator others(task.links);
  // Other hosts read their rows once for each checkpoint, so only a host that has all rows can try again at once.
  do {
    try {
      written = write_after(latest_ && failed_tries_ == 0 ? &*latest_ : nullptr, task, read_mode, others);
    } catch (const NotFoundError& error) {
      note_failure(error);
    } catch (const DamagedCheckpoint& error) {
      note_failure(error);
    }
  } while (!written && task.links.hosts == 1);
  // A host that is lost now does not undo a checkpoint that is in place, and the training loop will notice the loss.
  try {
    others.finish();
  } catch (...) {
    if (!written) throw;
  }
  if (!written) return std::nullopt;
  reads_rows_ = false;
  failed_tries_ = 0;
  checkpoints_->prune(static_cast<std::size_t>(options_.keep), task.position.best_step());
  if (after_each_) after_each_();
  return written;
}

Checkpoint Checkpointer::write_after(const Checkpoint* previous, const Task& task, ReadMode read_mode,
                                     CheckpointCoordinator& others) {
  const Snapshot& snapshot = *task.snapshot;
  CheckpointWriter writer(checkpoints_->path_of(snapshot.steps), snapshot, previous);
  for (const SavedTable& table : snapshot.tables) writer.add_table(table, read_mode);
  others.request_pages(writer, snapshot.tables.size());
  for (std::size_t table = 0; table < snapshot.tables.size(); ++table) {
    snapshot.tables[table].read(read_mode, [&](const Page& page) {
      if (abandoned_) throw Aborted();
      throw_unless_finite(page.weights);
      writer.add_page(table, page);
    });
  }
  others.collect_pages(writer);
  for (const SavedTensor& tensor : snapshot.layers) throw_unless_finite(tensor.values);

  const std::optional<std::uint64_t> best = task.position.best_step();
  if (best && previous != nullptr && best == latest_best_) {
    writer.add_model_of(*previous);
  } else if (best && held_ && best == held_best_) {
    writer.add_model_of(*held_);
  } else if (best) {
    writer.add_model(task.save_model);
  }
  writer.add_entry("run", task.fingerprint);
  add_position(task.position, writer);
  return writer.commit([&] { checkpoints_->remove_beyond(latest_); }, store_);
}

void Checkpointer::GrowingList::append(const Json& records) {
  text.pop_back();
  for (const Json& record : records) text += (size++ > 0 ? ",\n" : "") + on_one_line<Json>(record);
  text += ']';
}

void Checkpointer::add_position(const Position& position, CheckpointWriter& writer) {
  const Json json = position.to_json(history_.size, validations_.size);
  history_.append(json["history"]);
  validations_.append(json["validations"]);
  writer.add_entry("position", json);
  writer.add_growing_entry("/position/history", history_.text);
  writer.add_growing_entry("/position/validations", validations_.text);
  writer.add_growing_entry("/position/notes", on_one_line<Json>(json["notes"]));
}

}  // namespace shoal
