#include "device/predictor.h"

#include <mutex>

#include "device/plugin.h"
#include "device/scorer.h"

namespace shoal::device {
namespace {

/// A trained model on a device, and the scorer that threads share.
struct SharedScorer {
  explicit SharedScorer(const FrozenModel& frozen)
      : model(open_device(0), frozen, Optimizer::frozen(), Precision::kFp32) {
    model.dense.load(frozen.weights);
    for (const FrozenTable& rows : frozen.tables) {
      DeviceTable& table = model.tables.emplace_back(*model.device, RowFormat(rows.width(), {}, Optimizer::frozen()),
                                                     GrowingTable::Options());
      table.reserve(Stream::kMain, rows.rows());
      rows.read([&](const Page& page) { table.load(page); });
    }
    frozen.throw_if_changed();
  }

  DeviceModel model;
  DeviceScorer scorer{model};
  std::mutex mutex;
};

}  // namespace

std::function<void(const Rows& rows, float* scores)> make_predictor(const FrozenModel& model) {
  visible_devices();
  return [shared = std::make_shared<SharedScorer>(model)](const Rows& rows, float* scores) {
    const std::scoped_lock lock(shared->mutex);
    shared->scorer.score(rows, 0, scores);
  };
}

}  // namespace shoal::device
