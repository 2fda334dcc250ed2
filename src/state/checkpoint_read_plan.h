#pragma once

#include <map>

#include "base/atomic_files.h"
#include "base/hosts.h"
#include "state/checkpoint.h"

namespace shoal {

/// The files of a checkpoint that one host checks and reads when a run goes back to it.
///
/// The files go to the hosts that see the checkpoint's folder, or that reach its object store. The pages of one writer
/// stay together and in order. So if the hosts are as they were, each reads just its own rows.
class CheckpointReadPlan {
 public:
  /// All hosts make theirs together. Only the first passes the `checkpoint`, if the run goes back to one.
  CheckpointReadPlan(const Checkpoint* checkpoint, const Hosts& hosts, const PageStore* store, const Context& context);

  /// Returns whether some host found a file damaged or missing. The plan is then empty, and the first host must open
  /// the checkpoint again, which mends the file or finds an earlier checkpoint.
  bool has_found_damage() const { return has_found_damage_; }
  /// Makes those tables of `snapshot` that come from the checkpoint read only this host's pages. They borrow the plan.
  void restrict_to_host(Snapshot& snapshot) const;

 private:
  /// Returns false unless all `files` have their checksums. It downloads those that are in the store.
  bool check(const fs::path& folder, const Json& files, const PageStore* store, const Context& context);

  Json tables_ = Json::array();  ///< These are the manifest's entries, with only this host's pages.
  std::map<std::string, fs::path> paths_;
  std::unique_ptr<StagedPath> downloads_;
  bool has_found_damage_ = false;
};

}  // namespace shoal
