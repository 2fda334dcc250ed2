#include "train/run_folder.h"

#include <fmt/format.h>

#include <thread>

#include "base/atomic_files.h"
#include "base/clock.h"
#include "base/messages.h"
#include "base/text.h"
#include "model/manifest.h"
#include "options/settings.h"
#include "shoal/error.h"
#include "state/checkpoint_folder.h"

namespace shoal {
namespace {

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// Returns what `find` takes from the record of a run folder, or nothing if there is no record or it lacks that.
template <typename T, typename Find>
std::optional<T> find_in_record(const fs::path& path, const Find& find) {
  if (!is_there(path / kRecordFile)) return std::nullopt;
  try {
    return find(Json::parse(MappedFile(path / kRecordFile).bytes())).template get<T>();
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

File lock_folder(const fs::path& path) {
  make_folder(path, path);
  File folder = File::open_folder(path);
  // The workers of a run that was just killed hold its lock until they are gone too.
  constexpr double kDyingSeconds = 3;
  for (const double deadline = now() + kDyingSeconds; !folder.try_lock();) {
    if (now() > deadline)
      throw InputError(
          format_message("{}: another run is writing to this folder. Choose another {--out}.", shown(path)));
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return folder;
}

void save_activity(const fs::path& folder, const Json& activity, const std::map<std::string, std::string>& traces) {
  Json record = {{"format", "shoal-activity"}, {"version", kActivityVersion}};
  record.update(activity);
  write_file(folder / kActivityFile, to_text(record));
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / "profile", ignored)) {
    const std::string name = entry.path().filename();
    if (name == "trace.json" || (name.starts_with("rank-") && name.ends_with(".0.pt.trace.json")))
      fs::remove(entry.path(), ignored);
  }
  if (!traces.empty()) make_folder(folder / "profile", folder / "profile");
  for (const auto& [name, text] : traces) write_file(folder / "profile" / name, text);
}

void RunFolder::check(const fs::path& path, bool overwrite) {
  check_writable_folder(path);
  if (is_model_folder(path)) {
    throw InputError(
        format_message("{}: is a model's own folder, not a run folder. Choose another {--out}.", shown(path)));
  }
  const CheckpointFolder checkpoints(path);
  if (!overwrite && (holds_result(path) || !checkpoints.is_empty())) {
    throw InputError(format_message(
        "{}: already holds a run. Choose another {--out}, or pass {}{--overwrite} to replace it.", shown(path),
        checkpoints.is_empty() ? Message() : format_message("{--resume} to go on with it or ")));
  }
  check_writable_folder(checkpoints.folder());
  check_model_destination(path / kModelFolder, overwrite);
}

bool RunFolder::holds_result(const fs::path& path) {
  return is_there(path / kRecordFile) || is_model_folder(path / kModelFolder);
}

bool RunFolder::may_be_unfinished_stream(const fs::path& path) {
  const auto is_open_stream = [](const Json& record) {
    return Json(record.at("settings").at("follow") == true && record.at("complete") == false);
  };
  // A run may have been killed between its first model and its record.
  return !is_there(path / kRecordFile) || find_in_record<bool>(path, is_open_stream).value_or(false);
}

std::string RunFolder::auto_flags_of(const fs::path& path) {
  return find_in_record<std::string>(path, [](const Json& record) { return record.at("auto").at("flags"); })
      .value_or("");
}

std::optional<std::uint64_t> RunFolder::step_of_model(const fs::path& path) {
  return find_in_record<std::uint64_t>(path, [](const Json& record) {
    const Json& history = record.at("history");
    return (record.at("best").is_null() ? history.at(history.size() - 1) : record["best"]).at("step");
  });
}

Json RunFolder::inheritable_settings_of_model(const fs::path& model) {
  const fs::path run = model / "..";
  std::error_code ignored;
  if (!fs::equivalent(model, run / kModelFolder, ignored) || !is_there(run / kRecordFile)) return Json::object();
  try {
    const Json record = Json::parse(MappedFile(run / kRecordFile).bytes());
    return inheritable_settings(with_inheritable_settings(record.at("settings")));
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("{}: the file is damaged: {}", shown(run / kRecordFile), printable(error.what())));
  }
}

fs::path RunFolder::find_model(const fs::path& path) {
  if (is_model_folder(path)) return path;
  if (is_model_folder(path / kModelFolder)) return path / kModelFolder;
  if (!is_there(path)) throw NotFoundError(fmt::format("{}: there is no such run folder.", shown(path)));
  if (is_there(path / kRecordFile)) {
    throw InputError(fmt::format(
        "{}: holds no model. The files that your own training loop saved are in its checkpoints.", shown(path)));
  }
  if (!CheckpointFolder(path).is_empty())
    throw InputError(
        format_message("{}: the run did not get as far as saving a model. Finish it with {--resume}.", shown(path)));
  throw InputError(
      format_message("{}: holds no model. Name the folder that training wrote with {--out}.", shown(path)));
}

RunFolder::RunFolder(fs::path path, bool overwrite)
    : path_(std::move(path)), overwrite_(overwrite), created_(!is_there(path_)), lock_(lock_folder(path_)) {
  check(path_, overwrite);
  remove_leftovers(path_);
  remove_leftovers(CheckpointFolder(path_).folder());
}

RunFolder::~RunFolder() {
  std::error_code not_empty;
  if (!created_ || fs::exists(path_ / kModelFolder, not_empty)) return;
  fs::remove(CheckpointFolder(path_).folder(), not_empty);
  fs::remove(path_, not_empty);
}

void RunFolder::save(const Trainable& trainable, const Json& settings, const TrainReport& report, bool complete) {
  trainable.save(path_ / kModelFolder, overwrite_);
  overwrite_ = true;
  save_record(settings, report, complete);
}

void RunFolder::save_record(const Json& settings, const TrainReport& report, bool complete) const {
  Json record = {{"format", kRunFormat}, {"version", kRunVersion}, {"complete", complete}, {"settings", settings}};
  record.update(to_json(report, false));
  if (!complete) record["stop_reason"] = nullptr;
  write_file(path_ / kRecordFile, to_text(record));
}

}  // namespace shoal
