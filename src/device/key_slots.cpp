#include "device/key_slots.h"

#include <bit>

#include "base/messages.h"
#include "shoal/error.h"

namespace shoal::device {

std::uint64_t* KeySlots::reserve(std::size_t keys) {
  if (keys * owners_ > std::size_t{1} << 30U)
    throw InputError(format_message("a batch has more ids than a GPU can take at once. Lower {--batch-size}."));
  keys_.reserve(device_, keys);
  entries_.reserve(device_, owners_ + std::bit_ceil(2 * owner_slots()));
  firsts_.reserve(device_, owner_slots());
  slots_.reserve(device_, owner_slots());
  rows_.reserve(device_, owner_slots());
  distinct_keys_.reserve(device_, all_slots());
  slot_rows_.reserve(device_, owner_slots());
  return keys_.data();
}

void KeySlots::claim(Stream stream, std::size_t count) {
  count_ = count;
  const std::size_t entries = std::bit_ceil(2 * count);
  device_.clear(stream, entries_.data(), (owners_ + entries) * sizeof(Index));
  device_.launch(stream, count,
                 ClaimSlots{keys_.data(), entries_.data() + owners_, entries_.data(), firsts_.data(), slots_.data(),
                            distinct_keys_.data(), static_cast<Index>(entries - 1), static_cast<Index>(owners_),
                            static_cast<Index>(owner_slots())});
}

void KeySlots::resolve(Stream stream, const Tensor& pulled) {
  const auto* lines = static_cast<const float*>(pulled.data);
  device_.launch(stream, count_,
                 ResolveSlots{firsts_.data(), slots_.data(), rows_.data(), lines == nullptr ? slot_rows() : nullptr,
                              lines, pulled.stride});
}

}  // namespace shoal::device
