#include "serving/model_watcher.h"

#include <fmt/format.h>

#include <chrono>

#include "base/clock.h"
#include "base/hash.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "model/manifest.h"
#include "model/model_folder.h"
#include "model/update_file.h"
#include "train/run_folder.h"

namespace shoal {

ModelWatcher::ModelWatcher(fs::path folder, std::size_t threads, ServerCounters& counters)
    : folder_(std::move(folder)), threads_(threads), counters_(counters) {
  take_model(RunFolder::find_model(folder_), false);
}

std::shared_ptr<const ServedModel> ModelWatcher::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

void ModelWatcher::poll(const Context& context) {
  // A failure may pass although the files stay, as when the process has run out of descriptors.
  constexpr double kRetrySeconds = 10;
  warn_of_damage(context);
  // The files are looked at before they are read, so that a change in between is not missed.
  const bool has_same_files = failure_ && state_of_files() == failure_->files;
  if (has_same_files && now() < failure_->retry_at) return;
  try {
    const fs::path folder = RunFolder::find_model(folder_);
    if (FileStatus::of(folder / kManifest) != manifest_) {
      take_model(folder, true);
      ++counters_.swaps;
      inform(context, fmt::format("model    version {}", current_->version));
    }
    take_updates(folder);
    failure_.reset();
  } catch (const std::exception& error) {
    // Files that are being written or replaced are no fault, so only a second look at the same ones tells.
    const std::uint64_t files = state_of_files();
    const bool is_certain = has_same_files && files == failure_->files;
    failure_ = {files, is_certain ? now() + kRetrySeconds : 0, failure_ ? failure_->reported : ""};
    if (!is_certain || std::exchange(failure_->reported, error.what()) == error.what()) return;
    ++counters_.failed_loads;
    warn(context, fmt::format("{} Version {} stays.", error.what(), current_->version));
  }
}

void ModelWatcher::report_damage(const ServedModel& served, std::string cause) {
  const std::scoped_lock lock(mutex_);
  if (!damage_ && &served == current_.get()) damage_ = std::move(cause);
}

bool ModelWatcher::is_damaged() const {
  const std::scoped_lock lock(mutex_);
  return damage_.has_value();
}

void ModelWatcher::warn_of_damage(const Context& context) {
  std::string cause;
  if (const std::scoped_lock lock(mutex_); damage_) cause.swap(*damage_);
  if (cause.empty()) return;
  ++counters_.failed_loads;
  warn(context, fmt::format("{} The server is not ready until it has another model.", cause));
}

void ModelWatcher::take_model(const fs::path& folder, bool checks_all_rows) {
  const std::optional<FileStatus> manifest = FileStatus::of(folder / kManifest);
  FrozenModel model = load_model(folder);
  if (!model.preprocessor.stages.empty())
    throw InputError(fmt::format("{}: was trained with a BatchMapper, whose code a server cannot run.", shown(folder)));
  for (std::size_t i = 0; checks_all_rows && i < model.tables.size(); ++i) model.tables[i].check();
  serve(std::move(model), true);
  manifest_ = manifest;
}

void ModelWatcher::take_updates(const fs::path& folder) {
  while (has_next_update(folder, current_->model->version)) {
    FrozenModel model = *current_->model;
    apply_next_update(folder, model);
    serve(std::move(model), false);
    ++counters_.updates;
  }
}

void ModelWatcher::serve(FrozenModel model, bool is_whole) {
  std::shared_ptr<const ServedModel> served = std::make_shared<ServedModel>(std::move(model), threads_);
  counters_.changed_at = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  // The old model is freed after the lock.
  const std::scoped_lock lock(mutex_);
  std::swap(current_, served);
  if (is_whole) damage_.reset();
}

std::uint64_t ModelWatcher::state_of_files() const {
  std::uint64_t state = 0;
  std::error_code error;
  const fs::path folder = is_model_folder(folder_) ? folder_ : folder_ / RunFolder::kModelFolder;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const FileStatus status = FileStatus::of(entry->path()).value_or(FileStatus());
    state += hash_bytes(bytes_of(std::span(&status, 1)), hash_bytes(entry->path().native()));
  }
  return state;
}

}  // namespace shoal
