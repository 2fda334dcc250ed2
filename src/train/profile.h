#pragma once

#include <map>

#include "base/stopwatch.h"
#include "base/wire.h"
#include "train/report_json.h"

namespace shoal {

/// How one replica has spent its time since it was last asked, and how many rows it trained on.
struct ReplicaProfile {
  void write(Writer& message) const;
  static ReplicaProfile read(Reader& message);
  /// Moves the times by `seconds`, from another host's clock to this one's.
  void shift(double seconds);

  int rank = 0;
  int thread = 0;
  int threads = 1;  ///< The number of threads of the replica's worker.
  std::uint64_t rows = 0;
  double loss = 0;  ///< The sum of the rows' losses.
  Stopwatch::PhaseTimes times;
  std::string trace;  ///< PyTorch's trace, if one was finished.
};

/// Adds up where each worker's time has gone, and finds the bottleneck and any straggler. docs/guides/profiles.md
/// describes its JSON.
class Profile {
 public:
  bool is_empty() const { return total_.empty(); }
  /// Adds time for which all workers waited for their rows before the first step.
  void add_reading(double seconds) { reading_ += seconds; }
  void add(ReplicaProfile time);

  /// Returns the summary of all that was added since the last call.
  Json take_interval();
  Json to_json() const;
  /// Returns the traces, by the names of their files.
  std::map<std::string, std::string> files() const;

 private:
  /// One worker's rows, loss and seconds in each phase.
  struct Worker {
    std::uint64_t rows = 0;
    double loss = 0;
    PhaseSeconds seconds{};
  };
  using Workers = std::map<int, Worker>;

  static Json summary_of(const Workers& workers, double reading);
  std::string trace() const;

  Workers total_;
  Workers interval_;
  double reading_ = 0;
  /// The changes of phase, by rank and thread.
  std::map<std::pair<int, int>, std::vector<Stopwatch::Switch>> switches_;
  std::map<int, std::string> torch_traces_;
};

/// Returns a sentence that names the bottleneck and any straggler.
std::string describe_bottleneck(const Json& profile);
/// Returns a table of the workers, followed by that sentence.
std::string describe_profile(const Json& profile);

}  // namespace shoal
