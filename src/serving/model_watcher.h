#pragma once

#include <mutex>

#include "serving/counters.h"
#include "serving/served_model.h"

namespace shoal {

/// Watches a run folder or a model folder, and holds the latest model in it that was whole.
class ModelWatcher {
 public:
  /// Throws unless there is a model to serve. It borrows the counters.
  ModelWatcher(fs::path folder, std::size_t threads, ServerCounters& counters);

  /// Any thread may call this.
  std::shared_ptr<const ServedModel> current() const;
  /// Takes a new model or new updates, if there are any. A fault is a warning, and leaves the model as it is.
  void poll(const Context& context);
  /// Any thread may report that a request could not be scored, because of the files of the model that it used.
  void report_damage(const ServedModel& served, std::string cause);
  /// Returns whether that has happened since the last whole model was taken.
  bool is_damaged() const;

 private:
  /// The last failure to take a model or an update.
  struct Failure {
    std::uint64_t files;  ///< This was the `state_of_files`.
    double retry_at = 0;
    std::string reported{};
  };

  void take_model(const fs::path& folder, bool checks_all_rows);
  void take_updates(const fs::path& folder);
  void serve(FrozenModel model, bool is_whole);
  void warn_of_damage(const Context& context);
  /// Returns a number that changes with any file of the model.
  std::uint64_t state_of_files() const;

  fs::path folder_;
  std::size_t threads_;
  ServerCounters& counters_;
  std::optional<FileStatus> manifest_;  ///< This is the manifest of the model that is served.
  std::optional<Failure> failure_;
  mutable std::mutex mutex_;           ///< This guards the members after it.
  std::optional<std::string> damage_;  ///< Its text is emptied when the user has been warned.
  std::shared_ptr<const ServedModel> current_;
};

}  // namespace shoal
