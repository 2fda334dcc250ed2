#include "prepare/byte_store.h"

#include <algorithm>
#include <numeric>

#include "base/key_index.h"
#include "base/memory.h"
#include "base/random.h"
#include "shoal/error.h"

namespace shoal {

void ByteStore::resize(std::size_t size, bool zeroed) {
  if (!file_ && size > most_memory_) {
    file_ = std::make_unique<File>(File::temporary(folder_));
    file_->write({memory_.data(), memory_.size()});
    memory_ = Buffer<char>();
  }
  if (!file_) memory_.resize(size);
  if (zeroed && size > size_) {
    // What lies between a file's old end and a byte beyond it reads as zeros.
    file_ ? file_->write_at(size - 1, std::string(1, 0)) : std::fill(memory() + size_, memory() + size, 0);
  }
  size_ = size;
}

void ByteStore::write(std::size_t position, std::string_view bytes) {
  if (file_) return file_->write_at(position, bytes);
  std::ranges::copy(bytes, memory() + position);
}

void ByteStore::read(std::size_t position, std::span<char> bytes) const {
  if (!file_) {
    std::copy_n(memory() + position, bytes.size(), bytes.data());
  } else if (file_->read_at(position, bytes) != bytes.size()) {
    throw Error(shown(file_->name()) + ": has become shorter.");
  }
}

void ByteStore::read_ahead(Range bytes) const {
  if (file_) file_->read_ahead(bytes);
}

void ByteStore::discard_before(std::size_t position) {
  constexpr std::size_t kLeastBytes = 8 * kHugePage;
  const std::size_t end = position / kHugePage * kHugePage;
  if (end < discarded_ + kLeastBytes) return;
  // The last page before may have been given up only in part.
  const Range bytes{std::max(discarded_, kHugePage) - kHugePage, end};
  file_ ? file_->discard(bytes) : release_pages(memory(), bytes);
  discarded_ = end;
}

std::vector<std::uint32_t> ByteStore::grouped(std::span<const std::uint64_t> values) {
  KeyIndex groups;
  std::vector<std::uint32_t> group_of(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) group_of[i] = groups.insert(mix(values[i]));
  std::vector<std::uint32_t> starts(groups.size() + 1);
  for (const std::uint32_t group : group_of) ++starts[group + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::uint32_t> order(values.size());
  for (std::uint32_t i = 0; i < values.size(); ++i) order[starts[group_of[i]]++] = i;
  return order;
}

}  // namespace shoal
