#include "strategy/module_exchange.h"

namespace shoal {

ModuleExchange::ModuleExchange(std::shared_ptr<const Group> group, std::size_t size,
                               std::vector<std::shared_ptr<ModuleTable>> tables)
    : group_(std::move(group)),
      inputs_(*group_, size),
      sums_(group_->arena().make_array<float>(size)),
      messages_(*group_),
      tables_(std::move(tables)) {
  for (const auto& table : tables_) table->join(group_);
}

void ModuleExchange::all_reduce(std::size_t lane) const {
  group_->barrier(lane);
  const Range mine = inputs_.share_of(lane);
  inputs_.reduce(mine.begin, sums_.subspan(mine.begin, mine.size()));
  group_->barrier(lane);
}

void ModuleExchange::all_gather(std::size_t lane, std::span<const char> message,
                                const std::function<void(std::span<const char>)>& use) const {
  messages_.write(lane, message);
  group_->barrier(lane);
  for (std::size_t sender = 0; sender < group_->lanes(); ++sender) use(messages_.read(sender));
  group_->barrier(lane);
}

void ModuleExchange::update_tables(std::size_t lane) const {
  if (tables_.empty()) return;
  for (const auto& table : tables_) table->post(lane);
  group_->barrier(lane);
  for (const auto& table : tables_) table->update();
  group_->barrier(lane);
}

}  // namespace shoal
