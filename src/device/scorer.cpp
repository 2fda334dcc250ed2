#include "device/scorer.h"

namespace shoal::device {

bool DeviceScorer::score(const Rows& rows, std::uint64_t steps_taken, float* scores) {
  staged_.fill(model_, rows, {}, true);
  staged_.set_step(*model_.device, {steps_taken, static_cast<Index>(rows.size())});
  // A worker that has had no rows yet may not have known their shape.
  if (room_.include(staged_.size) || batch_->dense().columns != rows.dense_width) {
    batch_.emplace(model_, room_, staged_, true);
    network_.emplace(model_, room_, Precision::kFp32);
  }
  batch_->upload(staged_);
  if (!exchange_.pull(*batch_, true, rows.size() > 0)) return false;
  use_fallbacks();
  network_->download(network_->forward(*batch_, model_.dense.average()), rows.size(), scores);
  to_scores(model_.heads, {scores, rows.size() * count_outputs(model_.heads)});
  return true;
}

void DeviceScorer::use_fallbacks() {
  Launcher& launcher = network_->pass().launcher();
  launcher.begin(batch_->step());
  const std::vector<GraphInputs::Field>& fields = model_.graph().inputs().fields;
  for (std::size_t field = 0; field < fields.size(); ++field) {
    const auto [table, index, count] = model_.plan.field(field);
    const auto width = static_cast<Index>(model_.graph().table_width(table));
    if (fields[field].is_list) {
      const auto place = static_cast<Index>(model_.table_keys[table].singles().size() + index);
      launcher.add(UseFallbacks{batch_->ids(field), place, width});
    } else if (index == 0) {
      launcher.add(UseFallbacks{batch_->ids(field, count), 0, width});
    }
  }
}

}  // namespace shoal::device
