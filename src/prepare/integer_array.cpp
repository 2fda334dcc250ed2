#include "prepare/integer_array.h"

#include <algorithm>

#include "base/safetensors.h"
#include "shoal/error.h"

namespace shoal {

IntegerArray::IntegerArray(File file) : file_(std::make_shared<const File>(std::move(file))) {
  const auto mapped = std::make_shared<const MappedFile>(*file_);
  values_ = {reinterpret_cast<const std::uint64_t*>(mapped->bytes().data()), mapped->bytes().size() / kBytes};
  owner_ = mapped;
}

std::span<const std::uint64_t> IntegerArray::read(std::uint64_t first, std::uint64_t count, Scratch& scratch) const {
  if (first > size() || count > size() - first) throw InputError("a joined table of the model is damaged.");
  if (!file_) return values_.subspan(first, count);
  scratch.resize(count);
  if (file_->read_at(first * kBytes, {reinterpret_cast<char*>(scratch.data()), count * kBytes}) != count * kBytes)
    throw Error(shown(file_->name()) + ": has become shorter.");
  return scratch;
}

void IntegerArrayWriter::add(std::span<const std::uint64_t> integers) {
  constexpr std::uint64_t kBytesAtOnce = ByteStore::kTransferBytes;
  pending_.append(integers);
  if (pending_.size() * IntegerArray::kBytes > std::max(file_ ? 0 : limits_.memory, kBytesAtOnce)) flush();
}

void IntegerArrayWriter::flush() {
  if (!file_) file_.emplace(File::temporary(limits_.folder));
  file_->write(bytes_of<std::uint64_t>(pending_));
  flushed_ += pending_.size();
  pending_ = Buffer<std::uint64_t>();
}

IntegerArray IntegerArrayWriter::finish() {
  if (file_) {
    flush();
    return IntegerArray(std::move(*file_));
  }
  const auto integers = std::make_shared<const Buffer<std::uint64_t>>(std::move(pending_));
  return {*integers, integers};
}

}  // namespace shoal
