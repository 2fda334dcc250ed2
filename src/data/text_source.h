#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "data/source.h"
#include "shoal/options.h"

namespace shoal {

/// Delimited files, parsed and hashed in one parallel pass. Each may have its own layout.
class TextSource final : public Source {
 public:
  /// `data` holds files, folders or globs. Throws if one cannot be opened.
  TextSource(const std::vector<std::string>& data, const TextOptions& options);

  std::string name() const override { return name_; }
  std::uint64_t extent() const override;
  Sample sample(const std::vector<std::string>& expected_names) const override;
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override;

  /// Whether `path` is one of the files.
  bool includes(const fs::path& path) const;

 private:
  std::string name_;
  TextOptions options_;
  std::vector<fs::path> files_;
  std::vector<std::uint64_t> starts_ = {0};  ///< Of each file among the bytes of all, and then their end.
};

}  // namespace shoal
