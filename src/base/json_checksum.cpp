#include "base/json_checksum.h"

#include <fmt/format.h>

#include "base/hash.h"
#include "base/text.h"

namespace shoal {
namespace {

constexpr std::string_view kChecksumKey = ",\n  \"xxh3\": \"";

std::string ending_for(std::string_view entries) {
  return fmt::format("{}{}\"\n}}\n", kChecksumKey, in_hex(hash_bytes(entries)));
}

}  // namespace

std::string with_own_checksum(std::string_view object) {
  const std::string_view entries = object.substr(0, object.rfind("\n}"));
  return std::string(entries) + ending_for(entries);
}

bool matches_own_checksum(std::string_view text) {
  const std::string_view entries = text.substr(0, text.rfind(kChecksumKey));
  return text.substr(entries.size()) == ending_for(entries);
}

}  // namespace shoal
