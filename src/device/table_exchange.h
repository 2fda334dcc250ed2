#pragma once

#include "device/batch.h"

namespace shoal::device {

/// Gets a batch's table rows from the workers that own them, and takes their gradients back. Each distinct id travels
/// once in each direction. All workers make the same calls, whether or not they have rows.
class TableExchange {
 public:
  /// The exchange borrows the model.
  explicit TableExchange(DeviceModel& model);

  /// Gives the keys of a batch that was just uploaded their weights. For training, owners add the rows that they lack.
  /// For scoring, they send the moving average. Returns whether any worker `has_rows`, and does nothing otherwise.
  bool pull(DeviceBatch& batch, bool is_for_scoring, bool has_rows = true);

  /// Sends the `sums` of a table's gradients to the owners, and zeroes them. Returns the keys that this worker was
  /// asked for, and the sums of their gradients from all workers.
  std::pair<const KeySlots&, std::int64_t*> push(DeviceBatch& batch, std::size_t table, std::int64_t* sums);

 private:
  /// What passes through this worker for one table.
  struct Traffic {
    KeySlots served;                      ///< These are the keys that all workers have asked for here.
    std::vector<std::size_t> to_ask{};    ///< This worker asks each owner for so many keys.
    std::vector<std::size_t> to_serve{};  ///< Each worker asks this one for so many.
    DeviceArray<float> sent_rows{};
    DeviceArray<float> pulled_rows{};
    DeviceArray<std::int64_t> pushed_sums{};
    DeviceArray<std::int64_t> sums{};
  };

  /// Tells all workers how many keys each asks of each. The host waits for the input stream, and not for the last step.
  bool exchange_counts(DeviceBatch& batch, bool has_rows);

  DeviceModel& model_;
  std::vector<Traffic> tables_;
  PinnedArray<Index> counts_;
};

}  // namespace shoal::device
