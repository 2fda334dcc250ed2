#pragma once

#include <vector>

#include "cluster/fleet.h"
#include "cluster/local_team.h"
#include "train/keeper.h"

namespace shoal {

/// The workers of all hosts, as rank 0 sees them. It gives each order to its own team and to the other hosts' leaders,
/// which `follow`.
class FleetTeam final : public Team {
 public:
  FleetTeam(const Fleet& fleet, LocalTeam& own) : fleet_(fleet), own_(own) {}

  Tally train(const Segment& segment, const std::function<bool(const Tally&)>& watch) override;
  Histogram progressive() override;
  std::vector<LaneTime> take_times() override;
  void score(const std::function<void(const Scored&)>& use) override;
  std::vector<std::string> remember(std::uint64_t steps_taken) override;
  void call_for_rows(Reading reading) override;
  /// Lets the other hosts end their workers and servers.
  void dismiss();

  /// Carries out rank 0's orders until it is dismissed.
  static void follow(const Fleet& fleet, LocalTeam& own, Keeper& keeper);

 private:
  void tell_leaders(std::string_view order) const;
  std::string answer_of(std::size_t host) const;

  const Fleet& fleet_;
  LocalTeam& own_;
};

}  // namespace shoal
