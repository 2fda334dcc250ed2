#include "device/memory.h"

#include "base/messages.h"
#include "base/text.h"
#include "shoal/error.h"

namespace shoal::device {

void* allocate_or_throw(Device& device, std::size_t bytes) {
  if (void* memory = device.allocate(bytes)) return memory;
  const auto [free, total] = device.memory();
  throw Error(format_message(
      "the GPU has no room for {} more: {} of its {} are free. Lower {--batch-size}, or make the model smaller.",
      in_bytes(bytes), in_bytes(free), in_bytes(total)));
}

}  // namespace shoal::device
