#include "serving/served_model.h"

#include <fmt/format.h>

#include <chrono>

#include "base/hash.h"
#include "base/messages.h"
#include "base/report.h"
#include "base/text.h"
#include "model/manifest.h"
#include "model/model_folder.h"
#include "model/update_file.h"
#include "recommend/item_set.h"
#include "train/run_folder.h"

namespace shoal {

ServedModel::ServedModel(FrozenModel loaded, std::size_t threads)
    : model(std::make_shared<const FrozenModel>(std::move(loaded))),
      version(in_hex(model->version.checksum)),
      outputs(output_names(model->heads)),
      predictor(model) {
  if (model->catalog) index.emplace(*model, current_catalog(*model, {})->rows, threads);
}

ModelWatcher::ModelWatcher(fs::path folder, std::size_t threads, ServerCounters& counters)
    : folder_(std::move(folder)), threads_(threads), counters_(counters) {
  take_model(RunFolder::find_model(folder_), false);
}

std::shared_ptr<const ServedModel> ModelWatcher::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

void ModelWatcher::poll(const Context& context) {
  // The files are looked at before they are read, so that a change in between is not missed.
  std::optional<std::uint64_t> files;
  if (faulty_files_ && (files = state_of_files()) == faulty_files_) return;
  try {
    const fs::path folder = RunFolder::find_model(folder_);
    if (FileStatus::of(folder / kManifest) != manifest_) {
      take_model(folder, true);
      ++counters_.swaps;
      inform(context, fmt::format("model    version {}", current_->version));
    }
    take_updates(folder);
    faulty_files_.reset();
    last_fault_.clear();
  } catch (const std::exception& error) {
    // Files that are being written or replaced are no fault, so only a second look at the same ones tells.
    const std::uint64_t after = state_of_files();
    faulty_files_ = after == files ? after : ~after;
    if (after != files || std::exchange(last_fault_, error.what()) == error.what()) return;
    ++counters_.failed_loads;
    warn(context, fmt::format("{} Version {} stays.", error.what(), current_->version));
  }
}

void ModelWatcher::take_model(const fs::path& folder, bool checks_all_rows) {
  const std::optional<FileStatus> manifest = FileStatus::of(folder / kManifest);
  FrozenModel model = load_model(folder);
  if (!model.preprocessor.stages.empty())
    throw InputError(fmt::format("{}: was trained with a BatchMapper, whose code a server cannot run.", shown(folder)));
  for (std::size_t i = 0; checks_all_rows && i < model.tables.size(); ++i) model.tables[i].check();
  serve(std::move(model));
  manifest_ = manifest;
}

void ModelWatcher::take_updates(const fs::path& folder) {
  while (has_next_update(folder, current_->model->version)) {
    FrozenModel model = *current_->model;
    apply_next_update(folder, model);
    serve(std::move(model));
    ++counters_.updates;
  }
}

void ModelWatcher::serve(FrozenModel model) {
  std::shared_ptr<const ServedModel> served = std::make_shared<ServedModel>(std::move(model), threads_);
  counters_.changed_at = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  // The old model is freed after the lock.
  const std::scoped_lock lock(mutex_);
  std::swap(current_, served);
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
