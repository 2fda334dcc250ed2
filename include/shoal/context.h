#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "shoal/message.h"

namespace shoal {

/// Whether a logged message is information or a warning.
enum class Severity { kInfo, kWarning };

/// How far a long call, such as training or reading data, has come.
struct Progress {
  enum class Stage { kReading, kTraining, kWriting, kTrials };

  Stage stage = Stage::kReading;
  double fraction = 0;         ///< The part of the files or, in training, of the epoch that is done, from 0 to 1.
  std::uint64_t rows = 0;      ///< The rows done in this stage or epoch.
  double seconds = 0;          ///< The time spent on those rows.
  int epoch = 0;               ///< The epoch, counted from 1. It is 0 outside training.
  int epochs = 0;              ///< The most epochs that will run.
  std::optional<double> loss;  ///< The mean loss over those rows.
};

/// The caller's functions for logging, progress and cancelling during a long call. Any of them may be empty. All run on
/// the calling thread, and an exception from one ends the call cleanly.
struct Context {
  std::function<void(Severity, std::string_view)> log;
  std::function<void(const Progress&)> progress;
  /// This is polled many times a second. Returning true makes the call throw `Interrupted`.
  std::function<bool()> cancelled;
  /// If this is set, it gets the warnings in place of `log`, with the options that they name kept apart.
  std::function<void(const Message&)> warn = nullptr;
};

}  // namespace shoal
