#pragma once

#include "data/rows.h"
#include "device/model.h"

namespace shoal::device {

/// The size of a batch, or the room for one.
struct BatchSize {
  /// Makes this room enough for `batch`, and returns whether it had to grow.
  bool include(const BatchSize& batch);

  std::size_t rows = 0;
  std::vector<std::size_t> lines{};  ///< The lists of each field have so many ids together. Other fields have 0.
};

/// One worker's rows of a batch in pinned memory, arranged as a device reads them.
///
/// A table's keys are its single ids row by row, and then the lists field by field. For scoring, the keys that unseen
/// ids fall back on come before those.
struct StagedBatch {
  /// Any thread may call this. `row_places` are needed only for training.
  void fill(const DeviceModel& model, const Rows& rows, std::span<const std::uint32_t> row_places, bool is_for_scoring);
  void set_step(Device& device, const StepValues& values, std::span<const kernels::UpdateParams> updates = {});

  RowShape shape;
  BatchSize size;
  PinnedArray<std::byte> step;
  PinnedArray<float> dense;
  PinnedArray<float> labels;
  PinnedArray<float> weights;
  PinnedArray<std::uint64_t> groups;
  PinnedArray<Index> places;
  std::vector<PinnedArray<Index>> starts;  ///< Each field of lists has what `FieldIds::starts` describes.
  std::vector<PinnedArray<std::uint64_t>> keys;
};

/// The memory on a device for any batch that fits in some room.
class DeviceBatch {
 public:
  /// `example` is a batch of the kind that it will get. The object borrows the model.
  DeviceBatch(const DeviceModel& model, const BatchSize& room, const StagedBatch& example, bool is_for_scoring);

  /// Copies a batch in the input stream, and gives its keys their slots.
  void upload(const StagedBatch& batch);

  const StepValues* step() const { return reinterpret_cast<const StepValues*>(step_.data()); }
  Tensor dense() const { return Tensor::of(dense_.data(), shape_.dense_width, shape_.dense_width); }
  const float* labels() const { return labels_.data(); }
  const float* weights() const { return shape_.weighted ? weights_.data() : nullptr; }
  const std::uint64_t* groups() const { return groups_.data(); }
  const Index* places() const { return places_.data(); }
  const Index* starts(std::size_t field) const { return starts_[field].data() + 1; }

  KeySlots& slots(std::size_t table) { return slots_[table]; }
  /// Returns the ids of a field, and of as many after it as make `count`.
  FieldIds ids(std::size_t field, std::size_t count = 1) const;

 private:
  std::size_t fallbacks(std::size_t table) const {
    return is_for_scoring_ ? model_.table_keys[table].unknown_keys().size() : 0;
  }

  const DeviceModel& model_;
  RowShape shape_;
  bool is_for_scoring_;
  DeviceArray<std::byte> step_;
  DeviceArray<float> dense_;
  DeviceArray<float> labels_;
  DeviceArray<float> weights_;
  DeviceArray<std::uint64_t> groups_;
  DeviceArray<Index> places_;
  std::vector<DeviceArray<Index>> starts_;
  std::vector<KeySlots> slots_;
};

}  // namespace shoal::device
