#include "data/source.h"

#include <fmt/format.h>

#include "shoal/error.h"

namespace shoal {
namespace {

/// Passes each block of a read to a function, in source order.
class CallbackConsumer final : public BlockConsumer {
 public:
  explicit CallbackConsumer(const std::function<void(const Rows&)>& use) : use_(use) {}
  void deliver(const Rows& block) override { use_(block); }

 private:
  const std::function<void(const Rows&)>& use_;
};

}  // namespace

void throw_empty(const Source& source) {
  throw EmptyData(fmt::format("{}: the data is empty: it has no rows.", source.name()));
}

ConsumerFactory consumers_of(std::function<void(const Rows&)> use) {
  return [use = std::move(use)] { return std::make_unique<CallbackConsumer>(use); };
}

std::uint64_t read_blocks(const Source& source, const ReadPlan& plan, const Context& context,
                          const std::function<void(const Rows&)>& use) {
  return source.read(plan, consumers_of(std::cref(use)), context);
}

std::uint64_t for_each_block(const Source& source, const ReadPlan& plan, const Context& context,
                             const std::function<void(const Rows&)>& use) {
  const std::uint64_t rows = read_blocks(source, plan, context, use);
  if (rows == 0) throw_empty(source);
  return rows;
}

Rows read_all(const Source& source, const ReadPlan& plan, const Context& context) {
  Rows rows(plan.shape());
  for_each_block(source, plan, context, [&](const Rows& block) { rows.append(block); });
  return rows;
}

}  // namespace shoal
