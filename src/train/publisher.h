#pragma once

#include "base/key_index.h"
#include "model/table_keys.h"
#include "strategy/exchange.h"

namespace shoal {

/// Publishes a model in training to its folder: whole at first, and then as updates with the table rows that have been
/// trained on since. When those have come to outweigh the model, it is written whole again.
class Publisher {
 public:
  /// Saves the model as it is now, whole, in place of what the folder held.
  using SaveWhole = std::function<void()>;

  /// It borrows the model, which needs no weights, and the exchange.
  Publisher(fs::path folder, const FrozenModel& model, Exchange& exchange, SaveWhole save_whole);

  /// Notes the ids of rows that are trained on.
  void add(const Rows& rows);
  /// Writes the model or an update, while the replicas are idle and in step. It fills in what `publication` says of
  /// that.
  void publish(Publication& publication);

 private:
  void publish_whole(Publication& publication);
  FrozenTable changed_rows(std::size_t table) const;

  fs::path folder_;
  const FrozenModel& model_;
  Exchange& exchange_;
  SaveWhole save_whole_;
  std::vector<TableKeys> keys_;
  std::vector<KeyIndex> changed_;  ///< Each table has here the keys since the last publication.
  Buffer<std::uint32_t> numbers_;
  ModelVersion version_;
  std::optional<FileStatus> manifest_;  ///< This is the manifest that was written last.
  /// Updates may take so many more bytes before the model is written whole.
  std::int64_t room_ = 0;
};

}  // namespace shoal
