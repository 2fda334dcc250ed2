#pragma once

#include <functional>
#include <vector>

#include "base/file.h"
#include "data/source.h"
#include "shoal/options.h"

namespace shoal {

/// Keeps the encoded rows of one read of a source in a folder, for later reads with the same plan. The rows are used
/// only if the source's contents, and Shoal itself, are what they were. A cache file is not a stored format: whatever
/// else is found in its place is replaced.
class RowCache {
 public:
  using Parse = std::function<std::uint64_t(const ReadPlan&, const ConsumerFactory&, const Context&)>;

  /// Tells one source from another.
  struct Origin {
    std::string key;  ///< This says where the source is, and how it is read.
    /// Returns the checksum of its contents. It is empty for a source that never changes.
    std::function<std::uint64_t(const Context&)> checksum{};
  };

  /// Returns whether the rows of such a read can be cached. Those with the text of cells cannot.
  static bool serves(const ReadPlan& plan) { return plan.ids == nullptr && plan.texts.empty(); }

  /// The cache borrows the source and the plan. Of the `options`, it takes the folder and the timeout.
  RowCache(const Source& source, Origin origin, const TextOptions& options, const ReadPlan& plan);

  /// Implements `Source::read`. If the rows are cached, it repeats the messages of the read that cached them. Otherwise
  /// it calls `parse`. If another process is caching the same rows, it waits for those, up to the timeout.
  std::uint64_t read(const ConsumerFactory& consumers, const Context& context, const Parse& parse) const;

 private:
  std::uint64_t checksum_of_origin(const Context& context) const;
  /// Returns the number of rows, or nothing if the cache does not have them.
  std::optional<std::uint64_t> replay(std::uint64_t origin, const ConsumerFactory& consumers,
                                      const Context& context) const;
  std::uint64_t fill(std::uint64_t origin, const ConsumerFactory& consumers, const Context& context,
                     const Parse& parse) const;

  const Source& source_;
  Origin origin_;
  double timeout_;
  const ReadPlan& plan_;
  fs::path path_;
};

/// Returns a source that reads `rows` through the cache that the `options` name. The rows must never change, and no
/// others may have the same `identity`.
std::shared_ptr<Source> with_cache(std::shared_ptr<const Source> rows, std::string identity, TextOptions options);

}  // namespace shoal
