#pragma once

#include <atomic>

#include "comm/mesh.h"
#include "state/checkpoint_writer.h"

// This file has both sides of the exchange by which all hosts write one checkpoint.
//
// A host puts its pages in the run's object store if it has one, or else in rank 0's folder if it sees that. Otherwise
// it sends them to rank 0, which takes one page of one host at a time. Rank 0 alone writes the manifest, once every
// host has answered, so a checkpoint is whole or absent.

namespace shoal {

/// The connections of the threads that write a checkpoint. Without a mesh, rank 0 has all rows.
struct CheckpointLinks {
  Mesh* mesh = nullptr;
  std::uint64_t channel = 0;
  std::size_t hosts = 1;
};

/// Rank 0's side of one checkpoint. Its methods throw `NotFoundError` if another host finds a file or the folder gone.
class CheckpointCoordinator {
 public:
  explicit CheckpointCoordinator(const CheckpointLinks& links) : links_(links), next_host_(links.hosts) {}

  /// Tells the other hosts to write their pages, and lets them share the writer's tasks. Call it once all tables of the
  /// checkpoint have been begun.
  void request_pages(CheckpointWriter& writer, std::size_t tables);
  /// Adds the pages of all other hosts.
  void collect_pages(CheckpointWriter& writer);
  /// Ends the other hosts' part. Call it after a checkpoint, and after an error that the run survives.
  void finish();

 private:
  /// Takes the next message of the hosts' pages. Without a `writer`, it is dropped.
  void take_next(CheckpointWriter* writer);
  void run_tasks(std::vector<FileTask>& tasks, const CheckpointWriter& writer) const;

  CheckpointLinks links_;
  std::size_t next_host_;  ///< This host and the later ones have pages yet to report.
  std::vector<bool> sees_folder_ = std::vector<bool>(links_.hosts);
};

/// Takes the part of another `host` in the checkpoint that rank 0 is writing. It throws soon after `is_abandoned`.
void join_checkpoint(const CheckpointLinks& links, std::size_t host, const Snapshot& snapshot, ReadMode read_mode,
                     const PageStore* store, const std::atomic<bool>& is_abandoned);

}  // namespace shoal
