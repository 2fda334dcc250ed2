#include "device/batch.h"

namespace shoal::device {
namespace {

/// Returns the number of keys that a batch of some `size` has in a table, apart from any fallbacks.
std::size_t count_keys(const DeviceModel& model, const BatchSize& size, std::size_t table) {
  std::size_t keys = size.rows * model.table_keys[table].singles().size();
  for (std::size_t field = 0; field < size.lines.size(); ++field)
    keys += model.plan.field(field).table == table ? size.lines[field] : 0;
  return keys;
}

/// Calls `use(field, index among a row's lists)` for each field of lists.
template <typename Use>
void for_each_list_field(const DeviceModel& model, const Use& use) {
  const std::vector<GraphInputs::Field>& fields = model.graph().inputs().fields;
  for (std::size_t field = 0; field < fields.size(); ++field) {
    if (fields[field].is_list) use(field, model.table_keys[fields[field].table].lists()[model.plan.field(field).index]);
  }
}

std::uint64_t* copy_singles(const Rows& rows, std::span<const std::size_t> singles, std::uint64_t* out) {
  if (singles.size() == rows.key_width) return std::ranges::copy(rows.keys, out).out;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const std::size_t index : singles) *out++ = rows.keys[row * rows.key_width + index];
  }
  return out;
}

}  // namespace

bool BatchSize::include(const BatchSize& batch) {
  bool grows = false;
  const auto fit = [&](std::size_t& room, std::size_t size) {
    if (size <= room && room > 0) return;
    // Sizes that vary get some room to spare, and products are fastest on multiples of 8.
    room = round_up(std::max<std::size_t>(room > 0 ? size + size / 8 : size, 1), 8);
    grows = true;
  };
  fit(rows, batch.rows);
  lines.resize(batch.lines.size());
  for (std::size_t field = 0; field < lines.size(); ++field) fit(lines[field], batch.lines[field]);
  return grows;
}

void StagedBatch::fill(const DeviceModel& model, const Rows& rows, std::span<const std::uint32_t> row_places,
                       bool is_for_scoring) {
  Device& device = *model.device;
  shape = rows.shape();
  dense.assign(device, rows.dense);
  if (!is_for_scoring) {
    labels.assign(device, rows.labels);
    weights.assign(device, rows.weights);
    groups.assign(device, rows.groups);
    if (model.graph().has<op::Dropout>()) places.assign(device, row_places);
  }

  size = {rows.size(), std::vector<std::size_t>(model.graph().inputs().fields.size())};
  starts.resize(size.lines.size());
  for_each_list_field(model, [&](std::size_t field, std::size_t index) {
    Index* start = starts[field].resize(device, rows.size() + 2) + 1;
    start[0] = 0;
    for (std::size_t row = 0; row < rows.size(); ++row)
      start[row + 1] = static_cast<Index>(size.lines[field] += rows.list(row, index).size());
  });

  keys.resize(model.table_keys.size());
  std::vector<std::uint64_t*> ends;
  for (std::size_t table = 0; table < keys.size(); ++table) {
    const TableKeys& own = model.table_keys[table];
    const std::span<const std::uint64_t> fallbacks =
        own.unknown_keys().first(is_for_scoring ? own.unknown_keys().size() : 0);
    std::uint64_t* first = keys[table].resize(device, fallbacks.size() + count_keys(model, size, table));
    ends.push_back(copy_singles(rows, own.singles(), std::ranges::copy(fallbacks, first).out));
  }
  for_each_list_field(model, [&](std::size_t field, std::size_t index) {
    const std::size_t table = model.plan.field(field).table;
    *starts[field].data() = static_cast<Index>(ends[table] - keys[table].data());
    for (std::size_t row = 0; row < rows.size(); ++row)
      ends[table] = std::ranges::copy(rows.list(row, index), ends[table]).out;
  });
}

void StagedBatch::set_step(Device& device, const StepValues& values, std::span<const kernels::UpdateParams> updates) {
  std::byte* bytes = step.resize(device, sizeof values + updates.size_bytes());
  std::memcpy(bytes, &values, sizeof values);
  std::ranges::copy(std::as_bytes(updates), bytes + sizeof values);
}

DeviceBatch::DeviceBatch(const DeviceModel& model, const BatchSize& room, const StagedBatch& example,
                         bool is_for_scoring)
    : model_(model),
      shape_(example.shape),
      is_for_scoring_(is_for_scoring),
      step_(*model.device, example.step.size()),
      dense_(*model.device, room.rows * shape_.dense_width),
      labels_(*model.device, room.rows * shape_.label_width),
      weights_(*model.device, room.rows),
      groups_(*model.device, room.rows),
      places_(*model.device, room.rows),
      starts_(room.lines.size()) {
  BatchSize used{room.rows, std::vector<std::size_t>(room.lines.size())};
  for_each_list_field(model, [&](std::size_t field, std::size_t /*index*/) {
    starts_[field] = {*model.device, room.rows + 2};
    used.lines[field] = room.lines[field];
  });
  for (std::size_t table = 0; table < model.table_keys.size(); ++table)
    slots_.emplace_back(*model.device, model.peers.count).reserve(fallbacks(table) + count_keys(model, used, table));
}

void DeviceBatch::upload(const StagedBatch& batch) {
  Device& device = *model_.device;
  for (std::size_t table = 0; table < slots_.size(); ++table) {
    const std::size_t count = batch.keys[table].size();
    device.copy(Stream::kInput, slots_[table].reserve(count), batch.keys[table].data(), count * sizeof(std::uint64_t));
  }
  batch.step.upload(device, Stream::kInput, step_);
  batch.dense.upload(device, Stream::kInput, dense_);
  batch.labels.upload(device, Stream::kInput, labels_);
  batch.weights.upload(device, Stream::kInput, weights_);
  batch.groups.upload(device, Stream::kInput, groups_);
  batch.places.upload(device, Stream::kInput, places_);
  for (std::size_t field = 0; field < starts_.size(); ++field)
    batch.starts[field].upload(device, Stream::kInput, starts_[field]);
  for (std::size_t table = 0; table < slots_.size(); ++table)
    slots_[table].claim(Stream::kInput, batch.keys[table].size());
}

FieldIds DeviceBatch::ids(std::size_t field, std::size_t count) const {
  const auto [table, index, in_row] = model_.plan.field(field);
  const KeySlots& own = slots_[table];
  if (model_.graph().inputs().fields[field].is_list) return {own.rows(), own.slots(), starts(field)};
  return {own.rows(),
          own.slots(),
          nullptr,
          static_cast<Index>(fallbacks(table) + index),
          static_cast<Index>(count),
          static_cast<Index>(in_row)};
}

}  // namespace shoal::device
