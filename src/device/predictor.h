#pragma once

#include <functional>

#include "data/rows.h"
#include "model/frozen_model.h"

namespace shoal::device {

/// Copies a trained model to the first GPU, and returns a function that scores preprocessed rows with it, as a `Scorer`
/// does. Any number of threads may call that, and they take turns. It borrows the model.
std::function<void(const Rows& rows, float* scores)> make_predictor(const FrozenModel& model);

}  // namespace shoal::device
