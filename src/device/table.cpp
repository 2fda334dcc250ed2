#include "device/table.h"

#include <bit>

#include "base/messages.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal::device {
namespace {

constexpr std::size_t kMostTableRows = std::size_t{1} << 31U;

RowLayout layout_of(const RowFormat& format, const TablePolicy& policy) {
  const std::optional<MovingAverage>& average = format.stack().average;
  return {static_cast<Index>(format.shape().width), static_cast<Index>(format.values()),
          static_cast<Index>(average ? format.optimizer_values() : 0), policy.keeps_usage,
          average.value_or(MovingAverage(1))};
}

}  // namespace

DeviceTable::DeviceTable(Device& device, RowFormat format, const GrowingTable::Options& options)
    : device_(device),
      format_(std::move(format)),
      options_(options),
      layout_(layout_of(format_, options.policy)),
      // A GPU reads its memory in sectors of 32 bytes.
      record_floats_(round_up(sizeof(RowHead) + format_.values() * sizeof(float), 32) / sizeof(float)),
      initial_rest_(DeviceArray<float>::copy_of(device, format_.initial_rest())),
      rows_(device, 1),
      chunks_(device, kMostTableRows / TableView::kChunkRows),
      page_count_(device, 1) {
  reserve(Stream::kMain, 1);
}

TableView DeviceTable::view() const {
  return {entries_.data(), entries_.size() - 1, chunks_.data(), rows_.data(), static_cast<Index>(record_floats_)};
}

template <typename T>
DeviceArray<T> DeviceTable::allocate_for_rows(std::size_t size, std::size_t rows) const {
  if (void* memory = rows <= kMostTableRows ? device_.allocate(size * sizeof(T)) : nullptr)
    return {device_, memory, size};
  const auto [free, total] = device_.memory();
  throw Error(format_message(
      "the embedding table does not fit on the GPU. With room for {}, of {} bytes each, it would take {}, and {} of "
      "the GPU's {} are free. Spread it over more GPUs with {--workers}, make it smaller with {--dim}, {--min-count}, "
      "{--hash} or {--sparse-optimizer} rowwise-adagrad, or use the CPU.",
      counted(rows, "row"), record_bytes(),
      in_bytes(rows * record_bytes() + std::bit_ceil(2 * rows) * sizeof(std::uint64_t)), in_bytes(free),
      in_bytes(total)));
}

void DeviceTable::reserve(Stream stream, std::size_t rows) {
  if (rows <= room_) return;
  // Growing by a share of the size keeps it rare, and a bound on that wastes little of a device that is nearly full.
  constexpr std::size_t kMostSpareBytes = std::size_t{256} << 20U;
  rows = round_up(std::max(rows, room_ + std::min(room_ / 2, kMostSpareBytes / record_bytes())), TableView::kChunkRows);
  float* first = records_.emplace_back(allocate_for_rows<float>((rows - room_) * record_floats_, rows)).data();
  std::vector<float*> chunks((rows - room_) / TableView::kChunkRows);
  for (std::size_t i = 0; i < chunks.size(); ++i) chunks[i] = first + i * TableView::kChunkRows * record_floats_;
  device_.copy(stream, chunks_.data() + room_ / TableView::kChunkRows, chunks.data(), chunks.size() * sizeof(float*));
  room_ = rows;
  const std::size_t present = count_rows(stream);
  if (2 * rows <= entries_.size()) return;
  // The records hold their keys, so the old index can go before the new one is made.
  entries_ = {};
  entries_ = allocate_for_rows<std::uint64_t>(std::bit_ceil(2 * rows), rows);
  device_.launch(stream, present, IndexRows{view()});
}

void DeviceTable::expect(Stream stream, std::size_t keys) {
  // Counting the rows means waiting for the stream. With room for several batches, that is seldom needed.
  constexpr std::size_t kBatchesOfRoom = 8;
  constexpr std::size_t kMostSpareRows = std::size_t{1} << 20U;
  if (most_rows_ + keys > room_) {
    most_rows_ = count_rows(stream);
    reserve(stream, most_rows_ + std::max(keys, std::min(kBatchesOfRoom * keys, kMostSpareRows)));
  }
  most_rows_ += keys;
}

FindRows DeviceTable::finder(const std::uint64_t* keys, const Index* count, float** rows, bool adds) const {
  return {view(),
          keys,
          count,
          rows,
          adds ? initial_rest_.data() : nullptr,
          Random(options_.seed, shoal::Stream::kTable),
          options_.initial_bound,
          layout_.width,
          layout_.values};
}

void DeviceTable::find(Stream stream, const KeySlots& keys, bool adds) {
  if (adds) expect(stream, keys.count());
  device_.launch(stream, keys.count(), finder(keys.distinct_keys(), keys.counts(), keys.slot_rows(), adds));
}

void DeviceTable::update(const KeySlots& keys, std::int64_t* sums, const FixedPoint& fixed_point,
                         const StepValues* step, std::size_t first_update) const {
  constexpr std::size_t kMostWarps = 16384;
  const OptimizerStack& stack = format_.stack();
  const auto warps = static_cast<Index>(std::min(keys.owner_slots(), kMostWarps));
  UpdateRows kernel{layout_,
                    fixed_point,
                    step,
                    keys.slot_rows(),
                    keys.counts(),
                    sums,
                    warps,
                    static_cast<Index>(first_update),
                    static_cast<float>(stack.clip.norm.value_or(0))};
  for (const kernels::UpdateRange& range : format_.update_ranges()) {
    const float decay = stack.parts[kernel.part_count].optimizer.is_frozen() ? 0 : stack.rare_decay;
    kernel.parts.at(kernel.part_count++) = {static_cast<Index>(range.first), static_cast<Index>(range.count),
                                            static_cast<Index>(layout_.width + range.first_state),
                                            static_cast<Index>(range.state_stride), decay};
  }
  device_.launch(Stream::kMain, warps, kernel);
}

void DeviceTable::load(const Page& page) {
  const std::size_t count = page.keys.size();
  reserve(Stream::kMain, most_rows_ += count);
  device_.copy(Stream::kMain, page_keys_.reserve(device_, count), page.keys.data(), page.keys.size_bytes());
  device_.copy(Stream::kMain, page_values_.reserve(device_, page.weights.size()), page.weights.data(),
               page.weights.size_bytes());
  device_.launch(Stream::kMain, count, finder(page_keys_.data(), nullptr, page_rows_.reserve(device_, count), true));
  device_.launch(Stream::kMain, page.weights.size(),
                 CopyPage{page_rows_.data(), page_values_.data(), layout_.values, false});
  device_.finish(Stream::kMain);
}

void DeviceTable::read_changes(const PageSink& use) {
  const std::size_t rows = count_rows(Stream::kMain);
  const std::size_t page_rows = std::min(rows, divide_up(kPageValues, layout_.values));
  for (std::size_t first = 0; first < rows; first += page_rows) {
    device_.clear(Stream::kMain, page_count_.data(), sizeof(Index));
    device_.launch(Stream::kMain, std::min(page_rows, rows - first),
                   ListChanges{view(), static_cast<Index>(first), page_count_.data(),
                               page_keys_.reserve(device_, page_rows), page_rows_.reserve(device_, page_rows)});
    const std::size_t count = on_host_.download(device_, Stream::kMain, page_count_.data(), 1)[0];
    float* values = page_values_.reserve(device_, page_rows * layout_.values);
    device_.launch(Stream::kMain, count * layout_.values, CopyPage{page_rows_.data(), values, layout_.values, true});
    use({keys_on_host_.download(device_, Stream::kMain, page_keys_.data(), count),
         values_on_host_.download(device_, Stream::kMain, values, count * layout_.values)});
  }
}

}  // namespace shoal::device
