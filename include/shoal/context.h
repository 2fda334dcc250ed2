#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "shoal/message.h"

namespace shoal {

enum class Severity { kInfo, kWarning };

/// How far a long call has come.
struct Progress {
  enum class Stage { kReading, kTraining, kWriting };

  Stage stage = Stage::kReading;
  double fraction = 0;         ///< Of the files or, in training, of the epoch. From 0 to 1.
  std::uint64_t rows = 0;      ///< Done in this stage or epoch.
  double seconds = 0;          ///< Spent on those rows.
  int epoch = 0;               ///< From 1. Zero outside training.
  int epochs = 0;              ///< The most that will run.
  std::optional<double> loss;  ///< The mean over those rows.
};

/// The caller's side of a long call. Any member may be empty. All run on the calling thread, and an
/// exception from one ends the call cleanly.
struct Context {
  std::function<void(Severity, std::string_view)> log;
  std::function<void(const Progress&)> progress;
  /// Polled many times a second. Returning true makes the call throw `Interrupted`.
  std::function<bool()> cancelled;
  /// If this is set, it gets the warnings in place of `log`, with the options that they name kept apart.
  std::function<void(const Message&)> warn = nullptr;
};

}  // namespace shoal
