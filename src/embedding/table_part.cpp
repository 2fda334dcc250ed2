#include "embedding/table_part.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/hash.h"
#include "base/safetensors.h"

namespace shoal {
namespace {

constexpr std::size_t kMostBlockRows = 512;

/// Returns the shift that leaves enough of the keys' top bits for each value to have about `each` of the rows at most.
std::size_t shift_for(std::size_t rows, std::size_t each) {
  return 64 - std::bit_width(std::max<std::size_t>(rows / each, 1));
}

/// The checksum also covers the keys that a search may look at beyond the block.
std::uint64_t block_checksum(const TablePart& part, Range rows) {
  const std::size_t row_bytes = part.keys.empty() ? 0 : part.weights.size() / part.keys.size();
  const std::size_t keys = std::min(rows.size() + PartDirectory::kMostKeysBeyond, part.keys.size() - rows.begin);
  return hash_bytes(part.weights.substr(rows.begin * row_bytes, rows.size() * row_bytes),
                    hash_bytes(bytes_of(part.keys.subspan(rows.begin, keys))));
}

}  // namespace

std::size_t TablePart::block_values(std::size_t rows) {
  return std::size_t{2} << (64 - shift_for(rows, kMostBlockRows));
}

std::vector<std::uint64_t> TablePart::describe_blocks() const {
  const std::size_t shift = shift_for(keys.size(), kMostBlockRows);
  constexpr std::size_t kBlocksInMemory = 512;
  if (spooled && !spooled->blocks.empty()) return spooled->blocks;
  std::vector<std::uint64_t> values;
  for (Range rows{0, 0}; values.size() < block_values(keys.size()); rows.begin = rows.end) {
    if (file != nullptr && values.size() / 2 % kBlocksInMemory == 0) file->drop_resident_pages();
    while (rows.end < keys.size() && keys[rows.end] >> shift == values.size() / 2) ++rows.end;
    values.insert(values.end(), {rows.end, block_checksum(*this, rows)});
  }
  return values;
}

PartDirectory::PartDirectory(TablePart part)
    : part_(std::move(part)),
      shift_(shift_for(part_.keys.size(), 4)),
      block_shift_(shift_for(part_.keys.size(), kMostBlockRows)),
      starts_((std::size_t{1} << (64 - shift_)) + 1),
      is_ready_(std::size_t{1} << (64 - block_shift_)),
      waiting_blocks_(part_.blocks ? is_ready_.size() : 0) {
  if (!part_.blocks) {
    for (const std::uint64_t key : part_.keys) ++starts_[(key >> shift_) + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (std::atomic<bool>& each : is_ready_) each = true;
    return;
  }
  for (std::size_t block = 0, end = 0; block < is_ready_.size(); ++block) {
    const std::size_t begin = std::exchange(end, (*part_.blocks)[2 * block]);
    const bool is_last = block + 1 == is_ready_.size();
    if (end < begin || end > UINT32_MAX || (is_last && end != part_.keys.size())) throw_damaged();
    starts_[(block + 1) << (block_shift_ - shift_)] = static_cast<std::uint32_t>(end);
  }
}

void PartDirectory::prepare_all() {
  for (std::size_t block = 0; !is_all_ready() && block < is_ready_.size(); ++block) prepare(block << block_shift_);
}

void PartDirectory::prepare_block(std::size_t block) {
  const std::scoped_lock lock(mutex_);
  if (is_ready_[block]) return;
  const Range runs{block << (block_shift_ - shift_), (block + 1) << (block_shift_ - shift_)};
  const Range rows{starts_[runs.begin], starts_[runs.end]};
  if (block_checksum(part_, rows) != (*part_.blocks)[2 * block + 1]) throw_damaged();
  for (std::size_t run = runs.begin + 1, row = rows.begin; run < runs.end; ++run) {
    while (row < rows.end && part_.keys[row] >> shift_ < run) ++row;
    starts_[run] = static_cast<std::uint32_t>(row);
  }
  is_ready_[block] = true;
  --waiting_blocks_;
}

void PartDirectory::throw_damaged() const {
  part_.file->throw_if_changed();
  throw DamagedTable(
      fmt::format("{}: the file is damaged: its checksum is not the one that was saved.", shown(part_.file->path())));
}

}  // namespace shoal
