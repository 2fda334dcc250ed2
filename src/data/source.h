#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "data/read_plan.h"
#include "shoal/context.h"

namespace shoal {

/// Takes the blocks that one reading thread encodes.
class BlockConsumer {
 public:
  virtual ~BlockConsumer() = default;
  /// Runs beside the other consumers.
  virtual void process(Rows& /*block*/) {}
  /// Runs after `process`, one block at a time, in source order.
  virtual void deliver(const Rows& block) = 0;
  /// Runs after that, beside the others again.
  virtual void follow_up(const Rows& /*block*/) {}
};

using ConsumerFactory = std::function<std::unique_ptr<BlockConsumer>()>;

/// Rows from somewhere. Where blocks begin and end does not depend on the number of threads.
class Source {
 public:
  virtual ~Source() = default;
  /// For messages.
  virtual std::string name() const = 0;
  /// Stands for its size, to tell it from other data without reading it all.
  virtual std::uint64_t extent() const = 0;
  /// Throws if there are no rows. `expected_names` help to recognize a header.
  virtual Sample sample(int revision, const std::vector<std::string>& expected_names) const = 0;
  /// Encodes every row, and returns their number.
  virtual std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const = 0;

  bool skips_bad_rows = false;
  bool can_be_read_twice = false;  ///< Whether `read` may be called early and cut short, which a pipe does not allow.
};

[[noreturn]] void throw_empty(const Source& source);

/// Passes each block to `use`, in source order, and returns the number of rows.
std::uint64_t read_blocks(const Source& source, const ReadPlan& plan, const Context& context,
                          const std::function<void(const Rows&)>& use);

/// The same, but it throws if there are no rows.
std::uint64_t for_each_block(const Source& source, const ReadPlan& plan, const Context& context,
                             const std::function<void(const Rows&)>& use);

/// Throws if there are no rows.
Rows read_all(const Source& source, const ReadPlan& plan, const Context& context);

}  // namespace shoal
