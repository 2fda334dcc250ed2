#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "data/source.h"
#include "files/data_file.h"
#include "shoal/options.h"

namespace shoal {

void check(const TextOptions& options);

/// A source that reads rows from a list of files, each of which may have its own format and layout.
class FileSource final : public Source {
 public:
  /// `data` holds files, folders, globs, URLs or pipes. Throws if one cannot be opened. `cancelled` is polled while a
  /// sample waits for a pipe.
  FileSource(const std::vector<std::string>& data, const TextOptions& options, std::function<bool()> cancelled = {});
  /// Takes files that have been found already. Messages call them all `name`.
  FileSource(std::string name, std::vector<DataFile> files, const TextOptions& options);

  std::string name() const override { return name_; }
  std::uint64_t extent() const override;
  /// The sample's cells come from up to 16 files, whose choice does not depend on the order of the files. The columns
  /// are those of the first file and, where rows name their own columns, of those 16.
  Sample sample(int revision, const std::vector<std::string>& expected_names) const override;
  std::uint64_t read(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const override;

  const std::vector<DataFile>& files() const { return files_; }
  const TextOptions& options() const { return options_; }
  /// Throws if `path`, a file to write, is one of the files.
  void refuse_as_output(const fs::path& path) const;

 private:
  std::uint64_t parse(const ReadPlan& plan, const ConsumerFactory& consumers, const Context& context) const;

  std::string name_;
  TextOptions options_;
  Context waiting_;
  std::vector<DataFile> files_;
};

/// Returns whether `path` is among the local files that `data` stands for. It opens no pipe and no URL.
bool is_among_inputs(std::vector<std::string> data, const fs::path& path);
/// Throws if it is.
void refuse_as_output(const std::vector<std::string>& data, const fs::path& path);

}  // namespace shoal
