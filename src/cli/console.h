#pragma once

#include <string>
#include <string_view>

#include "shoal/context.h"

namespace shoal::cli {

/// Prints the command's messages and progress to standard error, and its results to standard output. Progress is a bar
/// on a terminal, and occasional lines elsewhere.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { clear(); }

  /// Reports here, and is cancelled by Ctrl-C.
  Context context();
  void print(std::string_view line);
  /// Writes to standard output. It is no failure if nobody reads that any longer.
  void print_result(std::string_view text);
  void clear();

 private:
  void show(const Progress& progress);

  bool is_terminal_;
  bool bar_is_shown_ = false;
  double shown_at_;
};

}  // namespace shoal::cli
