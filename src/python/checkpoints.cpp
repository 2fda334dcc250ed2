#include <fmt/format.h>

#include "api/starting_point.h"
#include "base/atomic_files.h"
#include "python/bindings.h"
#include "state/checkpoint_folder.h"
#include "state/checkpoint_writer.h"
#include "state/page_file.h"
#include "train/run_folder.h"

// These bindings save and find the checkpoints of users' own training loops. Their notes are JSON.

namespace shoal::python {
namespace {

using Files = std::map<std::string, std::string>;

std::optional<Checkpoint> find(const TrainOptions& options, const Context& context) {
  std::optional<Checkpoint> found = find_checkpoint(options, context);
  if (found && !found->users_files()) {
    throw InputError(fmt::format("{}: is a checkpoint of NeuralNetTrainer or of the command. Only they can read it.",
                                 shown(found->folder())));
  }
  return found;
}

Checkpoint write(const fs::path& folder, std::uint64_t steps, const Files& files, std::string_view notes,
                 const Checkpoint* previous, const std::function<void()>& before) {
  CheckpointWriter writer(folder, Snapshot{.steps = steps}, previous);
  writer.add_users_files(files, notes);
  return writer.commit(before);
}

Checkpoint save_users_checkpoint(const std::string& run_folder, std::uint64_t steps, const Files& files,
                                 std::string_view notes, const std::optional<Checkpoint>& latest, std::size_t keep) {
  const CheckpointFolder checkpoints(run_folder);
  const auto write_after = [&](const Checkpoint* previous) {
    Checkpoint written =
        write(checkpoints.path_of(steps), steps, files, notes, previous, [&] { checkpoints.remove_beyond(latest); });
    checkpoints.prune(keep, std::nullopt);
    return written;
  };
  try {
    return write_after(latest ? &*latest : nullptr);
  } catch (const InputError&) {
    // The latest checkpoint may have been deleted or damaged. Any other fault comes again.
    return write_after(nullptr);
  }
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  module.def("shard_of_file", shard_of_file, "name"_a);
  module.attr("RUN_FORMAT") = kRunFormat;
  module.attr("RECORD_FILE") = kRecordFile;
  module.attr("ACTIVITY_FILE") = kActivityFile;
  module.attr("MODEL_FOLDER") = RunFolder::kModelFolder;
  module.attr("MODEL_MANIFEST") = kManifest;
  module.attr("FUNCTION_RUN_VERSION") = kFunctionRunVersion;
  module.def("resumes_in_place", resumes_in_place, "options"_a);
  module.def(
      "write_file", [](const std::string& path, const nb::bytes& content) { write_file(path, text_of(content)); },
      "path"_a, "content"_a);
  module.def(
      "remove_checkpoints_after",
      [](const std::string& run_folder, const std::optional<Checkpoint>& latest) {
        CheckpointFolder(run_folder).remove_beyond(latest);
      },
      "run_folder"_a, "latest"_a.none(), WithoutGil());
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_static(
          "is_in", [](const std::string& folder) { return Checkpoint::is_in(folder); }, "folder"_a)
      .def_static("find", find, "options"_a, "context"_a, WithoutGil())
      .def_static(
          "write",
          [](const std::string& folder, std::uint64_t steps, const Files& files, std::string_view notes) {
            return write(folder, steps, files, notes, nullptr, [] {});
          },
          "folder"_a, "steps"_a, "files"_a, "notes"_a, WithoutGil())
      .def_static("save", save_users_checkpoint, "run_folder"_a, "steps"_a, "files"_a, "notes"_a, "latest"_a.none(),
                  "keep"_a, WithoutGil())
      .def_prop_ro("folder", [](const Checkpoint& checkpoint) { return checkpoint.folder().string(); })
      .def_prop_ro("files", [](const Checkpoint& checkpoint) { return checkpoint.users_files().value_or("").string(); })
      .def_prop_ro("notes", [](const Checkpoint& checkpoint) { return checkpoint.read_entry("user").dump(); });
}

}  // namespace shoal::python
