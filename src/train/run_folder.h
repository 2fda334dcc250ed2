#pragma once

#include <map>

#include "base/file.h"
#include "train/report_json.h"
#include "train/trainable.h"

namespace shoal {

inline constexpr const char* kRecordFile = "run.json";
inline constexpr const char* kRunFormat = "shoal-run";
inline constexpr int kRunVersion = 1;
inline constexpr int kFunctionRunVersion = 2;  ///< This is the version of a training function's record.
inline constexpr const char* kActivityFile = "activity.json";
inline constexpr int kActivityVersion = 1;

/// Locks the folder that a run writes to, and saves the model and the run's record there. It touches only `model/`,
/// `run.json` and `checkpoints/`.
class RunFolder {
 public:
  static constexpr const char* kModelFolder = "model";

  /// Throws what the constructor would, as far as that can be known without changing anything.
  static void check(const fs::path& path, bool overwrite);
  static bool holds_result(const fs::path& path);
  /// Returns whether the folder holds a run that followed a stream and did not end, or one without a record yet.
  static bool may_be_unfinished_stream(const fs::path& path);
  /// Returns the step of the model in a run folder, if the run's record tells it.
  static std::optional<std::uint64_t> step_of_model(const fs::path& path);
  /// Returns the flags that `auto` chose for the run in a folder, or an empty text if its record has none.
  static std::string auto_flags_of(const fs::path& path);
  /// Returns what the record beside a run's `model` folder tells of its table. A model that lies elsewhere gets the
  /// defaults.
  static Json inheritable_settings_of_model(const fs::path& model);
  /// Returns the model's folder, given a run folder or the model's folder itself.
  static fs::path find_model(const fs::path& path);

  RunFolder(fs::path path, bool overwrite);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  /// Removes the folder if this object made it and nothing was saved.
  ~RunFolder();

  /// Saves the model that `trainable` kept. `complete` is false if an error or an interrupt ended the run.
  void save(const Trainable& trainable, const Json& settings, const TrainReport& report, bool complete);
  /// Leaves the model as it is.
  void save_record(const Json& settings, const TrainReport& report, bool complete) const;

 private:
  fs::path path_;
  bool overwrite_;
  bool created_;
  File lock_;
};

/// Locks a folder, which it makes if need be, until the result is closed.
File lock_folder(const fs::path& path);

/// Writes a run folder's `activity.json`, and replaces the traces in its `profile/`.
void save_activity(const fs::path& folder, const Json& activity, const std::map<std::string, std::string>& traces);

}  // namespace shoal
