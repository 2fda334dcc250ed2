#include "train/publisher.h"

#include "model/manifest.h"
#include "model/update_file.h"
#include "optim/optimizer.h"

namespace shoal {
namespace {

/// The updates of a small model may still take so much room. Each counts with at least a fixed size, which bounds their
/// number.
constexpr std::uint64_t kLeastRoom = 64 << 20;
constexpr std::uint64_t kLeastUpdateBytes = 256 << 10;

}  // namespace

Publisher::Publisher(fs::path folder, const FrozenModel& model, Exchange& exchange, SaveWhole save_whole)
    : folder_(std::move(folder)),
      model_(model),
      exchange_(exchange),
      save_whole_(std::move(save_whole)),
      keys_(TableKeys::all_of(model)),
      changed_(keys_.size()) {}

void Publisher::add(const Rows& rows) {
  for (std::size_t table = 0; room_ > 0 && table < keys_.size(); ++table) {
    const std::span<const std::uint64_t> keys = keys_[table].gather(rows, {0, rows.size()});
    numbers_.resize(keys.size());
    changed_[table].insert(keys, numbers_.data());
    const std::size_t bytes =
        changed_[table].size() * (sizeof(std::uint64_t) + exchange_.stored_shape(table).row_bytes());
    if (std::cmp_greater(bytes, room_)) room_ = 0;
  }
}

void Publisher::publish(Publication& publication) {
  // Someone may have removed the model, or put another in its place.
  if (room_ <= 0 || FileStatus::of(folder_ / kManifest) != manifest_) {
    publish_whole(publication);
  } else {
    std::vector<FrozenTable> tables;
    while (tables.size() < changed_.size())
      publication.table_rows += tables.emplace_back(changed_rows(tables.size())).rows();
    const std::vector<float> weights = exchange_.averaged_layers();
    throw_unless_finite(weights);
    publication.bytes = write_update(folder_, version_, *model_.network, weights, tables);
    room_ -= static_cast<std::int64_t>(std::max(publication.bytes, kLeastUpdateBytes));
  }
  for (KeyIndex& keys : changed_) keys.reset(0);
}

void Publisher::publish_whole(Publication& publication) {
  save_whole_();
  manifest_ = FileStatus::of(folder_ / kManifest);
  version_ = {checksum_of_file(folder_ / kManifest)};
  publication.is_whole = true;
  publication.table_rows = exchange_.table_rows();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) publication.bytes += entry.file_size();
  room_ = static_cast<std::int64_t>(std::max(publication.bytes, kLeastRoom));
}

FrozenTable Publisher::changed_rows(std::size_t table) const {
  const LiveTable& live = exchange_.table(table);
  const TableShape shape = live.shape();
  const std::size_t group = std::min(live.group(), kPageValues / shape.width + 1);
  PageBuffer rows;
  std::vector<const void*> found(group);
  for (std::span<const std::uint64_t> keys = changed_[table].keys(); !keys.empty();) {
    const std::span<const std::uint64_t> some = keys.first(std::min(group, keys.size()));
    live.find(some, found.data());
    // An id has no row if it has not been admitted, or has been evicted again.
    for (std::size_t i = 0; i < some.size(); ++i) {
      if (found[i] != nullptr) shape.read(found[i], shape.width, rows.append(some[i], shape.width));
    }
    keys = keys.subspan(some.size());
  }
  throw_unless_finite(rows.weights);
  return FrozenTable::from_rows(rows.keys, rows.weights, exchange_.stored_shape(table));
}

}  // namespace shoal
