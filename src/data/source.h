#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "data/read_plan.h"
#include "shoal/context.h"
#include "shoal/error.h"

namespace shoal {

/// Receives the blocks of rows that one reading thread encodes. Each thread of a read has a consumer of its own.
class BlockConsumer {
 public:
  virtual ~BlockConsumer() = default;
  /// Works on a block, in parallel with the other consumers. It may change the block's shape.
  virtual void process(Rows& /*block*/) {}
  /// Runs after `process`, one block at a time, in source order. If the plan keeps bad rows, it may throw a `RowError`.
  virtual void deliver(const Rows& block) = 0;
  /// Runs after `deliver`, again in parallel with the other consumers.
  virtual void follow_up(const Rows& /*block*/) {}
};

using ConsumerFactory = std::function<std::unique_ptr<BlockConsumer>()>;

/// Says how far a source can be read more than once.
enum class Rereading : std::uint8_t {
  kImpossible,  ///< It is a pipe, which gives its rows only once.
  kOnlyWhole,   ///< It can be read again, but a read must not be cut short.
  kFree,        ///< A read may also come early and be cut short.
};

/// The interface to any input data, such as files or a table in memory. A source gives a sample of its first rows, and
/// encodes all rows in blocks. Where blocks begin and end does not depend on the number of threads.
class Source {
 public:
  virtual ~Source() = default;
  /// Returns what messages call the source.
  virtual std::string name() const = 0;
  /// Returns a number that stands for the source's size, which tells it from other data without reading it all.
  virtual std::uint64_t extent() const = 0;
  /// Returns the first rows as a run of that `Schema::revision` sees them, or throws if there are none. Only some
  /// formats have shown other columns in an earlier revision. `expected_names` help to recognize a header.
  virtual Sample sample(int revision, const std::vector<std::string>& expected_names) const = 0;
  /// Encodes every row, and returns their number.
  virtual std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const = 0;

  bool skips_bad_rows = false;
  Rereading rereading = Rereading::kOnlyWhole;
};

/// Says that a source has no rows.
class EmptyData : public InputError {
 public:
  using InputError::InputError;
};

[[noreturn]] void throw_empty(const Source& source);

/// Returns consumers that pass each block to `use`, in source order.
ConsumerFactory consumers_of(std::function<void(const Rows&)> use);

/// Passes each block to `use`, in source order, and returns the number of rows.
std::uint64_t read_blocks(const Source& source, const ReadPlan& plan, const Context& context,
                          const std::function<void(const Rows&)>& use);

/// Does what `read_blocks` does, but throws if there are no rows.
std::uint64_t for_each_block(const Source& source, const ReadPlan& plan, const Context& context,
                             const std::function<void(const Rows&)>& use);

/// Reads all rows into memory, or throws if there are none.
Rows read_all(const Source& source, const ReadPlan& plan, const Context& context);

}  // namespace shoal
