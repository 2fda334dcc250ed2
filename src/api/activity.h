#pragma once

#include "shoal/callback.h"
#include "train/profile.h"
#include "train/timeline.h"

namespace shoal {

/// Collects a run's timeline and profile for its activity.json, and reports the profile after each epoch. Only rank 0's
/// is used.
struct ActivityRecorder final : Callback {
  void on_epoch_end(const EpochRecord& /*record*/) override {
    if (on_profile && !profile.is_empty()) on_profile(profile.take_interval());
  }

  Timeline timeline;
  Profile profile;
  Json subject = Json::object();  ///< The model and its columns.
  std::function<void(const Json&)> on_profile;
};

}  // namespace shoal
