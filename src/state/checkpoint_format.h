#pragma once

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "state/checkpoint.h"

// The reader and the writer of checkpoints share these names and checks. docs/reference/formats.md describes the
// format.

namespace shoal {

constexpr std::string_view kCheckpointFormat = "shoal-checkpoint";
constexpr int kCheckpointVersion = 5;
constexpr const char* kCheckpointManifest = "checkpoint.json";
constexpr std::string_view kModelPrefix = "model/";
constexpr const char* kUserKey = "user";
constexpr const char* kPiecesKey = "pieces";
constexpr const char* kParityKey = "parity";
constexpr const char* kAverageKey = "average";
constexpr std::string_view kWrongChecksum = "its checksum is not the one that was saved";

inline std::string worker_file(std::size_t worker) { return fmt::format("worker-{}.safetensors", worker); }

[[noreturn]] inline void throw_damaged(const fs::path& file, std::string_view fault) {
  throw DamagedCheckpoint(fmt::format("{}: the file is damaged: {}.", shown(file), fault));
}

inline bool leads_outside(const fs::path& name) {
  return name.is_absolute() || std::find(name.begin(), name.end(), "..") != name.end();
}

}  // namespace shoal
