#pragma once

#include "cli/arguments.h"
#include "cli/console.h"

namespace shoal::cli {

/// The search that `shoal tune` has opened, with the options of each trial. It prints the search's start and result.
class CommandSearch {
 public:
  CommandSearch(const TuneCommand& command, Console& console);

  void announce(std::size_t cpus);
  /// Closes a search that was interrupted.
  void abandon();
  /// Closes the search and prints its result. Throws if no trial gave one.
  void finish();

  Search search;
  std::vector<TrainOptions> trials;

 private:
  std::string out_;
  bool json_;
  Console& console_;
};

void execute(const TuneCommand& command, Console& console);

}  // namespace shoal::cli
