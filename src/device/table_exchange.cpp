#include "device/table_exchange.h"

#include <numeric>

#include "base/wire.h"

namespace shoal::device {
namespace {

/// Returns the memory of each worker's items, which have `width` values. Each worker's start `pitch` items after the
/// last one's or, without that, right after them.
template <typename T>
std::vector<Bytes> runs_of(T* values, std::span<const std::size_t> counts, std::size_t width, std::size_t pitch = 0) {
  std::vector<Bytes> runs;
  for (const std::size_t count : counts) {
    runs.push_back(std::as_writable_bytes(std::span(values, count * width)));
    values += (pitch > 0 ? pitch : count) * width;
  }
  return runs;
}

}  // namespace

TableExchange::TableExchange(DeviceModel& model) : model_(model) {
  for (std::size_t table = 0; table < model.table_keys.size(); ++table) tables_.push_back({KeySlots(*model.device)});
}

bool TableExchange::exchange_counts(DeviceBatch& batch, bool has_rows) {
  const Peers& peers = model_.peers;
  Writer own;
  own.put(has_rows);
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    const auto counts = counts_.download(*model_.device, Stream::kInput, batch.slots(table).counts(), peers.count);
    tables_[table].to_ask.assign(counts.begin(), counts.end());
    tables_[table].to_serve.clear();
    own.put_array(counts);
  }
  for (const std::string& message : peers.count > 1 ? peers.all_gather(own.bytes()) : std::vector{own.take()}) {
    Reader items(message);
    has_rows |= items.flag();
    for (Traffic& traffic : tables_) traffic.to_serve.push_back(items.array<Index>(peers.count)[peers.rank]);
  }
  return has_rows;
}

bool TableExchange::pull(DeviceBatch& batch, bool is_for_scoring, bool has_rows) {
  if (!exchange_counts(batch, has_rows)) return false;
  Device& device = *model_.device;
  for (std::size_t number = 0; number < tables_.size(); ++number) {
    auto& [served, to_ask, to_serve, sent_rows, pulled_rows, pushed_sums, sums] = tables_[number];
    DeviceTable& table = model_.tables[number];
    KeySlots& asked = batch.slots(number);
    const std::size_t count = std::reduce(to_serve.begin(), to_serve.end());
    model_.all_to_all(runs_of(asked.distinct_keys(), to_ask, 1, asked.owner_slots()),
                      runs_of(served.reserve(count), to_serve, 1));
    served.claim(Stream::kMain, count);
    table.find(Stream::kMain, served, !is_for_scoring);
    served.resolve(Stream::kMain);

    const std::size_t stride = round_up(table.layout().width + 1, kVectorSize);
    float* sent = sent_rows.reserve(device, count * stride);
    float* pulled = pulled_rows.reserve(device, asked.all_slots() * stride);
    device.launch(Stream::kMain, count * stride,
                  PullRows{table.layout(), is_for_scoring ? batch.step() : nullptr, served.rows(), sent,
                           static_cast<Index>(stride)});
    model_.all_to_all(runs_of(sent, to_serve, stride), runs_of(pulled, to_ask, stride, asked.owner_slots()));
    asked.resolve(Stream::kMain, Tensor::of(pulled, stride, stride));
  }
  return true;
}

std::pair<const KeySlots&, std::int64_t*> TableExchange::push(DeviceBatch& batch, std::size_t table,
                                                              std::int64_t* sums) {
  Device& device = *model_.device;
  Traffic& traffic = tables_[table];
  const Index width = model_.tables[table].layout().width;
  const std::size_t values = traffic.served.count() * width;
  const std::vector<Bytes> outgoing = runs_of(sums, traffic.to_ask, width, batch.slots(table).owner_slots());
  std::int64_t* terms = traffic.pushed_sums.reserve(device, values);
  std::int64_t* totals = traffic.sums.reserve(device, values);
  model_.all_to_all(outgoing, runs_of(terms, traffic.to_serve, width));
  for (const Bytes run : outgoing) device.clear(Stream::kMain, run.data(), run.size());
  device.launch(Stream::kMain, values, AddSums{terms, traffic.served.slots(), totals, width});
  return {traffic.served, totals};
}

}  // namespace shoal::device
