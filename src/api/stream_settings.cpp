#include "api/stream_settings.h"

#include "api/retrieval_settings.h"
#include "base/checks.h"
#include "base/file.h"
#include "model/model_options.h"
#include "options/settings.h"
#include "options/table.h"

namespace shoal {
namespace {

void refuse_changed(const TrainOptions& options, std::initializer_list<const char*> flags, const Message& reason) {
  for (const char* flag : flags) {
    if (!find_option(flag)->has_default_in(options))
      throw InputError(format_message("{} {}.", Message::option(flag), reason));
  }
}

void check_stream_paths(const TrainOptions& options) {
  if (options.out.empty())
    throw InputError(format_message("{--follow} needs {--out}, the folder to publish the model to."));
  if (options.data.size() != 1 || options.data[0].empty())
    throw InputError(format_message("{--follow} takes one folder, one file or one pipe."));
  std::error_code ignored;
  const fs::path inside =
      fs::relative(fs::absolute(options.out, ignored), fs::absolute(options.data[0], ignored), ignored);
  if (!inside.empty() && *inside.begin() != "..")
    throw InputError(format_message(
        "{--out} lies in the folder that is followed, whose files are all read as rows. Choose another."));
}

}  // namespace

void resolve_stream_options(TrainOptions& options, bool has_valid_source) {
  if (!options.follow)
    return refuse_changed(options, {"--publish-seconds", "--window"}, format_message("needs {--follow}"));
  check_stream_paths(options);
  if (is_retrieval(options.model) || options.model.name == kAutoModel)
    throw InputError(
        format_message("{--follow} trains a ranking model with the options that it is given, so it takes neither "
                       "retrieval nor the model auto."));
  const auto refuse = [&](std::initializer_list<const char*> flags, const char* why) {
    refuse_changed(options, flags, format_message("cannot be used with {--follow}, {}", why));
  };
  // A run that has been resolved before holds out no rows, and has one epoch.
  if (options.valid_fraction == 0) options.valid_fraction.reset();
  if (options.loop.epochs == 1) options.loop.epochs.reset();
  constexpr const char* kHoldsOutNothing = "which scores each row before it trains on it, and holds none out";
  if (has_valid_source)
    throw InputError(format_message("{--valid} cannot be used with {--follow}, {}.", kHoldsOutNothing));
  refuse(
      {"--valid-fraction", "--split", "--validate-every", "--patience", "--select", "--calibrate", "--group", "--top"},
      kHoldsOutNothing);
  refuse({"--epochs", "--schedule", "--average", "--rare-decay"}, "which has no epochs");
  refuse({"--min-count", "--statistics", "--history", "--loss", "--keep-negatives", "--keep-ids", "--cache"},
         "which never has all rows at once");
  refuse({"--device"}, "which trains on CPUs");
  refuse({"--resume-from"}, "which goes on only in its own run folder");
  if (options.strategy.dense == Strategy::kPsAsync && options.strategy.sparse == Strategy::kPsAsync)
    throw InputError(format_message(
        "{--follow} takes its rows in order, so the layers and the tables cannot both be asynchronous."));
  options.loop.progressive = true;
  // A warm start does not inherit these.
  options.given.insert(options.given.end(), {"--average", "--rare-decay", "--min-count"});
  if (options.warm_start.empty()) cap_stream_table(options, 0);
}

void cap_stream_table(TrainOptions& options, std::uint64_t first_rows) {
  constexpr std::uint64_t kUsualCap = 10'000'000;
  if (options.tables.cap || was_given(options, "--table-cap")) return;
  options.tables.cap = static_cast<std::int64_t>(std::max(kUsualCap, 2 * first_rows));
}

}  // namespace shoal
