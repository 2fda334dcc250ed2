#pragma once

#include "device/key_slots.h"
#include "embedding/growing_table.h"

namespace shoal::device {

/// The rows of an embedding table that one device holds, with their optimizers' state. The table grows as new ids
/// arrive, and a row never moves. So one stream can add the rows of the next batch while another updates those of this
/// one.
class DeviceTable {
 public:
  /// The rows have `format`, and start as `options` say.
  DeviceTable(Device& device, RowFormat format, const GrowingTable::Options& options);

  const RowFormat& format() const { return format_; }
  const RowLayout& layout() const { return layout_; }

  /// Makes room for so many rows in all, or throws an error that gives the sizes and the ways out.
  void reserve(Stream stream, std::size_t rows);
  /// Adds rows with all their values.
  void load(const Page& page);
  /// Passes on the rows that have changed since the last call, with all their values.
  void read_changes(const PageSink& use);

  /// Fills in the `slot_rows` of keys that have claimed their slots. A key that the table lacks gets a new row if the
  /// call `adds`, and null otherwise.
  void find(Stream stream, const KeySlots& keys, bool adds);
  /// Applies `sums`, which are [slots, width], to the rows that `find` gave, and zeroes them. The optimizers of the
  /// rows' parts start at `first_update` among the step's.
  void update(const KeySlots& keys, std::int64_t* sums, const FixedPoint& fixed_point, const StepValues* step,
              std::size_t first_update) const;

 private:
  TableView view() const;
  std::size_t count_rows(Stream stream) { return on_host_.download(device_, stream, rows_.data(), 1)[0]; }
  std::size_t record_bytes() const { return record_floats_ * sizeof(float); }
  /// Makes sure that so many more keys can be added in `stream`.
  void expect(Stream stream, std::size_t keys);
  template <typename T>
  DeviceArray<T> allocate_for_rows(std::size_t size, std::size_t rows) const;
  FindRows finder(const std::uint64_t* keys, const Index* count, float** rows, bool adds) const;

  Device& device_;
  RowFormat format_;
  GrowingTable::Options options_;
  RowLayout layout_;
  std::size_t record_floats_;
  DeviceArray<float> initial_rest_;
  DeviceArray<Index> rows_;
  DeviceArray<float*> chunks_;
  std::vector<DeviceArray<float>> records_;
  DeviceArray<std::uint64_t> entries_;
  std::size_t room_ = 0;
  std::size_t most_rows_ = 0;  ///< The table has at most so many rows once the work that is under way is done.
  PinnedArray<Index> on_host_;

  // A page passes through these on its way from or to the host.
  DeviceArray<Index> page_count_;
  DeviceArray<std::uint64_t> page_keys_;
  DeviceArray<float*> page_rows_;
  DeviceArray<float> page_values_;
  PinnedArray<std::uint64_t> keys_on_host_;
  PinnedArray<float> values_on_host_;
};

}  // namespace shoal::device
