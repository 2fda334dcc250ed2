#pragma once

#include <functional>
#include <vector>

#include "base/file.h"
#include "data/source.h"
#include "files/data_file.h"

namespace shoal {

/// Keeps the encoded rows of one read of some files in a folder, for later reads with the same plan and options. The
/// rows are used only if every byte of the files, and Shoal itself, are what they were. A cache file is not a stored
/// format: whatever else is found in its place is replaced.
class RowCache {
 public:
  using Parse = std::function<std::uint64_t(const ReadPlan&, const ConsumerFactory&, const Context&)>;

  /// The cache borrows its arguments. `wanted` are the bytes of each file that the plan reads.
  RowCache(const Source& source, const std::vector<DataFile>& files, std::vector<Range> wanted,
           const TextOptions& options, const ReadPlan& plan);

  /// Implements `Source::read`. If the rows are cached, it repeats the messages of the read that cached them. Otherwise
  /// it calls `parse`.
  std::uint64_t read(const ConsumerFactory& consumers, const Context& context, const Parse& parse) const;

 private:
  std::uint64_t checksum_of_origin(const Context& context) const;
  std::uint64_t fill(std::uint64_t origin, const ConsumerFactory& consumers, const Context& context,
                     const Parse& parse) const;

  const Source& source_;
  const std::vector<DataFile>& files_;
  std::vector<Range> wanted_;
  const ReadPlan& plan_;
  fs::path path_;
};

}  // namespace shoal
