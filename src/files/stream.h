#pragma once

#include <nlohmann/json.hpp>

#include "files/file_source.h"
#include "options/option.h"

namespace shoal {

/// Rows that go on arriving: in a folder that gains files, in a file that grows, or through a pipe. They are read in
/// *parts*, each of which is some records that have arrived whole. No call waits for more than a moment.
class DataStream {
 public:
  static std::unique_ptr<DataStream> open(const std::string& path, const TextOptions& options);

  virtual ~DataStream() = default;
  /// Returns what messages call the stream.
  virtual std::string name() const = 0;
  /// Returns whether no more will arrive, which only a pipe can tell.
  virtual bool is_closed() const { return false; }
  /// Returns whether the stream is closed, and all its parts have been read.
  virtual bool has_ended() const { return false; }

  /// Waits for enough rows to infer the columns from and to fit the preprocessing, and returns them. `next` will give
  /// them again.
  FileSource first_rows(const Context& context);

  /// Counts the last part as used, and encodes the next. Returns how many of its first rows had been used before
  /// `restore`. If no part has arrived it returns nothing, and any rows that the consumers got do not count. The plan
  /// and the context must be the same in each call.
  virtual std::optional<std::uint64_t> next(const ReadPlan& plan, const ConsumerFactory& consumers,
                                            const Context& context) = 0;
  /// Returns how far the stream has been used, if so many rows of the last part have. A pipe has no position.
  virtual Json position(std::uint64_t /*used_rows*/) const { return {}; }
  /// Goes back to a position, or with null to the start. Returns false if the stream cannot, and stays where it is.
  virtual bool restore(const Json& /*position*/) { return false; }

 protected:
  explicit DataStream(TextOptions options) : options_(std::move(options)) {}

  const TextOptions& options() const { return options_; }
  /// Returns the start of what has arrived, without using it up.
  virtual std::vector<DataFile> peek() = 0;

 private:
  TextOptions options_;
};

std::unique_ptr<DataStream> open_folder_stream(const fs::path& path, const TextOptions& options);
std::unique_ptr<DataStream> open_pipe_stream(const fs::path& path, const TextOptions& options);

}  // namespace shoal
