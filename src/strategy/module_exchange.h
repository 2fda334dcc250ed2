#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "comm/all_reduce.h"
#include "comm/mailboxes.h"
#include "strategy/module_table.h"

namespace shoal {

/// Keeps the replicas of a user's module in step. Each worker holds its own dense weights and optimizer, and gets the
/// same summed gradients. The module's growing tables are shared. All lanes make the same calls in the same order.
class ModuleExchange {
 public:
  /// Joins `tables` to the group. `size` values are summed in each step.
  ModuleExchange(std::shared_ptr<const Group> group, std::size_t size,
                 std::vector<std::shared_ptr<ModuleTable>> tables);

  const Group& group() const { return *group_; }

  std::span<float> input(std::size_t lane) const { return inputs_.input(lane); }
  /// Sums all lanes' inputs into `sums`, which hold until the lane's next call.
  void all_reduce(std::size_t lane) const;
  std::span<float> sums() const { return sums_; }

  /// Passes each lane's message to `use`, in lane order.
  void all_gather(std::size_t lane, std::span<const char> message,
                  const std::function<void(std::span<const char>)>& use) const;

  /// Applies the gradients that wait in the tables.
  void update_tables(std::size_t lane) const;

 private:
  std::shared_ptr<const Group> group_;
  AllReduce inputs_;
  std::span<float> sums_;
  Mailboxes messages_;
  std::vector<std::shared_ptr<ModuleTable>> tables_;
};

}  // namespace shoal
