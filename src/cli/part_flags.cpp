#include "cli/part_flags.h"

#include "cluster/launch.h"
#include "files/part_files.h"

namespace shoal::cli {

void add_part_flags(const Flags& flags, ScoringCommand& command) {
  const auto read_part = [&command](const std::string& text) {
    PredictOptions& options = command.options;
    command.is_part = true;
    if (text == "rank") {
      const Launch launch = Launch::without_meeting();
      std::tie(options.part, options.parts) = std::tie(launch.rank, launch.world_size);
      return;
    }
    const std::size_t slash = text.find('/');
    require(slash != std::string::npos, "--part", "rank, or a part and their number such as 0/8", in_quotes(text));
    options.part = to_number<int>("--part", text.substr(0, slash));
    options.parts = to_number<int>("--part", text.substr(slash + 1));
    require(options.part >= 0 && options.part < options.parts && options.parts <= kMostParts, "--part",
            fmt::format("I/N, with I from 0 to N - 1 and N up to {}", with_commas(kMostParts)), in_quotes(text));
  };
  flags.add_custom("--part", "I/N", "Write only this part, in the folder --out; rank takes it from the launcher",
                   read_part);
  flags.add("--cluster", "ADDRESS", &command.cluster, "Have each of the --workers on Ray write one part")
      ->excludes("--part");
}

void resolve_parts(ScoringCommand& command, const Names& arguments) {
  if (command.cluster.empty()) return;
  if (std::ranges::count(command.data, "-") > 0) throw InputError("standard input cannot reach the workers on Ray.");
  require_between("--workers", command.options.resources.workers, 1, kMostParts);
  command.worker_arguments = without_flags(arguments, {"--cluster", "--workers"}, {});
}

}  // namespace shoal::cli
