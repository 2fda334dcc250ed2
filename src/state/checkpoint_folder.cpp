#include "state/checkpoint_folder.h"

#include <fmt/format.h>

#include <charconv>

#include "base/atomic_files.h"
#include "base/messages.h"
#include "base/report.h"

namespace shoal {
namespace {

constexpr std::string_view kPrefix = "step-";

}  // namespace

fs::path CheckpointFolder::path_of(std::uint64_t steps) const {
  return folder_ / fmt::format("{}{:09}", kPrefix, steps);
}

bool CheckpointFolder::holds(const Checkpoint& checkpoint) const {
  std::error_code ignored;
  // The names are compared, because the checkpoint may have been deleted.
  const auto resolve = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path, ignored), ignored) / "";
  };
  return fs::equivalent(checkpoint.folder(), path_of(checkpoint.steps()), ignored) ||
         resolve(checkpoint.folder()) == resolve(path_of(checkpoint.steps()));
}

std::map<std::uint64_t, fs::path> CheckpointFolder::contents() const {
  std::map<std::uint64_t, fs::path> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    const std::string name = entry.path().filename();
    std::uint64_t steps = 0;
    if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), steps);
    if (steps > 0 && entry.path() == path_of(steps)) found[steps] = entry.path();
  }
  return found;
}

std::optional<Checkpoint> CheckpointFolder::latest(const Context& context, const CheckpointAccess& access) const {
  const std::map<std::uint64_t, fs::path> all = contents();
  for (auto each = all.rbegin(); each != all.rend(); ++each) {
    try {
      return Checkpoint::open(each->second, context, access);
    } catch (const DamagedCheckpoint& error) {
      if (std::next(each) == all.rend()) {
        throw DamagedCheckpoint(format_message(
            "{} No checkpoint of the run is whole. Start it anew with {--overwrite} or, if it saved a model, "
            "train on from that with {--warm-start}.",
            error.message()));
      }
      warn(context, format_message("{} The checkpoint before it is tried instead.", error.message()));
    }
  }
  return std::nullopt;
}

bool CheckpointFolder::ends_with(const Checkpoint& checkpoint) const {
  const std::map<std::uint64_t, fs::path> all = contents();
  return holds(checkpoint) && !all.empty() && all.rbegin()->first == checkpoint.steps();
}

void CheckpointFolder::remove_beyond(const std::optional<Checkpoint>& latest) const {
  const std::uint64_t steps = latest && holds(*latest) ? latest->steps() : 0;
  for (const auto& [step, path] : contents()) {
    if (step > steps) remove_folder(path);
  }
}

void CheckpointFolder::mark_expected(bool are_to_come) const {
  std::error_code ignored;
  are_to_come ? fs::create_directory(folder_, ignored) : fs::remove(folder_, ignored);
}

bool CheckpointFolder::awaits_first_checkpoint() const {
  std::error_code ignored;
  return fs::is_directory(folder_, ignored) && contents().empty();
}

void CheckpointFolder::prune(std::size_t count, std::optional<std::uint64_t> best) const {
  const std::map<std::uint64_t, fs::path> all = contents();
  std::size_t left = all.size();
  for (const auto& [step, path] : all) {
    if (left-- > count && step != best) remove_folder(path);
  }
}

}  // namespace shoal
