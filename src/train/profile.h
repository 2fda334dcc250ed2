#pragma once

#include <map>

#include "base/stopwatch.h"
#include "base/wire.h"
#include "train/report_json.h"

namespace shoal {

/// What one replica has done since it was last asked.
struct ReplicaProfile {
  void write(Writer& message) const;
  static ReplicaProfile read(Reader& message);
  /// From another host's clock to this one's.
  void shift(double seconds);

  int rank = 0;
  int thread = 0;
  int threads = 1;  ///< Of its worker.
  std::uint64_t rows = 0;
  double loss = 0;  ///< Summed over those.
  Stopwatch::PhaseTimes times;
  std::string trace;  ///< PyTorch's, if one was finished.
};

/// Where the workers' time has gone. docs/profiles.md describes its JSON.
class Profile {
 public:
  bool is_empty() const { return total_.empty(); }
  /// Time for which all workers waited for their rows before the first step.
  void add_reading(double seconds) { reading_ += seconds; }
  void add(ReplicaProfile time);

  /// Of all that was added since the last call.
  Json take_stretch();
  Json to_json() const;
  /// The traces, by the names of their files.
  std::map<std::string, std::string> files() const;

 private:
  struct Worker {
    std::uint64_t rows = 0;
    double loss = 0;
    PhaseSeconds seconds{};
  };
  using Workers = std::map<int, Worker>;

  static Json summary_of(const Workers& workers, double reading);
  std::string trace() const;

  Workers total_;
  Workers stretch_;
  double reading_ = 0;
  std::map<std::pair<int, int>, std::vector<Stopwatch::Switch>> switches_;  ///< By rank and thread.
  std::map<int, std::string> torch_traces_;
};

/// A sentence that names the bottleneck and any straggler.
std::string verdict_of(const Json& profile);
/// That, under a table of the workers.
std::string describe_profile(const Json& profile);

}  // namespace shoal
