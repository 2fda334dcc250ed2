#pragma once

#include "shoal/callback.h"
#include "train/profile.h"
#include "train/timeline.h"

namespace shoal {

/// What a run notes of itself for its report and its profile. Only rank 0's counts.
struct Activity final : Callback {
  void on_epoch_end(const EpochRecord& /*record*/) override {
    if (on_profile && !profile.is_empty()) on_profile(profile.take_stretch());
  }

  Timeline timeline;
  Profile profile;
  Json subject = Json::object();  ///< The model and its columns.
  std::function<void(const Json&)> on_profile;
};

}  // namespace shoal
