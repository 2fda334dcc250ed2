#pragma once

#include "files/stream.h"
#include "prepare/joiner.h"
#include "prepare/training_data.h"

namespace shoal {

/// Gives the rows of a stream in order, joined and preprocessed for a model. It holds one part of the stream at a time.
class StreamRows {
 public:
  /// It borrows the stream, the data, whose schema and preprocessing it takes, and the hosts of the `passes`.
  StreamRows(DataStream& stream, const TrainingData& data, const PassContext& passes);
  StreamRows(const StreamRows&) = delete;
  StreamRows& operator=(const StreamRows&) = delete;

  /// Makes `rows` up to `most` of the next rows, which stay the next until they are `used`. Returns false if none have
  /// arrived.
  bool peek(std::size_t most, Rows& rows);
  void use(std::size_t rows) { used_ += rows; }
  bool has_ended() const { return used_ >= part_.size() && stream_.has_ended(); }
  std::uint64_t skipped_rows() const { return skipped_; }

  /// These are as for a `DataStream`. A pipe goes on where it is.
  Json position() const;
  void restore(const Json& position);

 private:
  class Consumer;

  bool read_part();
  /// Passes on a warning, unless many have come lately. An endless run could otherwise print one for each part.
  void pass_on(const Message& warning);

  DataStream& stream_;
  const Preprocessor& preprocessor_;
  Joiner joiner_;
  ReadPlan plan_;
  RowShape shape_;
  StorageLimits limits_;
  Context caller_;
  Context context_;
  RowStore part_;
  std::uint64_t used_ = 0;
  std::uint64_t skipped_ = 0;
  double mean_weight_ = 0;  ///< Weights are divided by the mean of the first rows' that is above 0.
  double warnings_since_ = 0;
  int warnings_ = 0;
};

}  // namespace shoal
