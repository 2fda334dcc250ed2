#include "api/starting_point.h"

#include <fmt/format.h>

#include "base/messages.h"
#include "base/text.h"
#include "base/url.h"
#include "files/file_source.h"
#include "model/vectors.h"
#include "state/checkpoint_folder.h"
#include "train/run_folder.h"

namespace shoal {
namespace {

bool is_same(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(a, ignored) / "", ignored) / "" ==
         fs::weakly_canonical(fs::absolute(b, ignored) / "", ignored) / "";
}

bool names_own_checkpoint(const TrainOptions& options) {
  return is_same(CheckpointFolder(options.out).folder(), fs::path(options.resume_from) / "..");
}

}  // namespace

void check_resume_options(const TrainOptions& options) {
  for (const std::string& place : {options.out, options.resume_from, options.warm_start}) {
    if (is_url(place)) throw InputError(fmt::format("{}: only the command and Python take a URL.", shown(place)));
  }
  if (options.out.empty() && options.resume)
    throw InputError(format_message("{--resume} needs {--out}, the folder of the run."));
  if (options.out.empty() && options.checkpoints.every)
    throw InputError(format_message("{--checkpoint-every} needs {--out}, to write them to."));
  if (options.resume && options.overwrite)
    throw InputError(format_message("{--resume} and {--overwrite} cannot be used together."));
  if (options.resume && !options.resume_from.empty() && names_own_checkpoint(options))
    throw InputError(format_message(
        "{--resume} takes the latest checkpoint. To go back to the one that {--resume-from} names, leave it out."));
  if (!options.out.empty() && !options.warm_start.empty() &&
      (is_same(options.out, options.warm_start) ||
       is_same(fs::path(options.out) / RunFolder::kModelFolder, options.warm_start))) {
    throw InputError(
        format_message("{--warm-start} names the model that this run would replace. Choose another {--out}."));
  }
}

bool resumes_in_place(const TrainOptions& options) {
  if (options.out.empty() || options.resume_from.empty()) return options.resume;
  return options.resume || is_same(options.out, options.resume_from) || names_own_checkpoint(options);
}

std::optional<Checkpoint> find_checkpoint(const TrainOptions& options, const Context& context,
                                          const CheckpointAccess& access) {
  const fs::path named = options.resume_from;
  if (options.resume || (resumes_in_place(options) && is_same(options.out, named))) {
    if (std::optional<Checkpoint> own = CheckpointFolder(options.out).latest(context, access)) return own;
    // A run that follows a stream publishes a model before its first checkpoint.
    if (options.follow && CheckpointFolder(options.out).awaits_first_checkpoint() &&
        RunFolder::may_be_unfinished_stream(options.out))
      return std::nullopt;
    if (RunFolder::holds_result(options.out)) {
      throw InputError(
          format_message("{}: holds a run without checkpoints, so it cannot be resumed. Train on from its model with "
                         "{--warm-start} and another {--out}, or replace it with {--overwrite}.",
                         shown(options.out)));
    }
    if (named.empty() || is_same(options.out, named)) return std::nullopt;
  }
  if (named.empty()) return std::nullopt;
  if (Checkpoint::is_in(named)) return Checkpoint::open(named, context, access);
  if (std::optional<Checkpoint> latest = CheckpointFolder(named).latest(context, access)) return latest;
  throw NotFoundError(fmt::format("{}: is neither a checkpoint nor a run folder that has one.", shown(named)));
}

void throw_needs_python(const std::string& model) {
  throw InputError(fmt::format(
      "{}: was trained with a BatchMapper, whose code is not stored. Use it from Python, with the same preprocessor.",
      shown(model)));
}

void load_vectors(std::vector<VectorOptions>& all, const Context& context) {
  for (VectorOptions& vectors : all) {
    if (vectors.path.empty()) continue;
    vectors.ids.clear();
    vectors.values.clear();
    read_vectors(FileSource({vectors.path}, {}, context.cancelled), vectors, context);
    vectors.path.clear();
  }
}

}  // namespace shoal
