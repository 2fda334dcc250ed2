#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

#include "shoal/export.h"
#include "shoal/message.h"

namespace shoal {

/// Tells the classes of errors apart where an exception cannot pass, as between languages.
enum class ErrorKind : std::uint8_t { kSystem, kInput, kNotFound, kDiverged, kInterrupted, kWorker };

/// The base of every error that Shoal throws. On its own it stands for a failure of the system, such as a
/// full disk.
class SHOAL_API Error : public std::runtime_error {
 public:
  explicit Error(const Message& message)
      : std::runtime_error(message.text()), message_(std::make_shared<const Message>(message)) {}
  explicit Error(const std::string& text) : Error(Message(text)) {}
  explicit Error(const char* text) : Error(Message(text)) {}

  virtual ErrorKind kind() const { return ErrorKind::kSystem; }
  /// Returns the text of `what()`, with the options that it names kept apart.
  const Message& message() const { return *message_; }
  /// Returns the flag of the first option that the error names, such as "--dim", or an empty string.
  std::string option() const { return message_->first_option(); }

 private:
  std::shared_ptr<const Message> message_;  ///< Shared, because copying an exception must not throw.
};

/// An option, a data file or a model file is wrong. The message names it.
class SHOAL_API InputError : public Error {
 public:
  using Error::Error;
  ErrorKind kind() const override { return ErrorKind::kInput; }
};

/// A file or folder that was named does not exist.
class SHOAL_API NotFoundError : public InputError {
 public:
  using InputError::InputError;
  ErrorKind kind() const override { return ErrorKind::kNotFound; }
};

/// The loss or a weight is no longer a finite number.
class SHOAL_API DivergedError : public Error {
 public:
  using Error::Error;
  ErrorKind kind() const override { return ErrorKind::kDiverged; }
};

/// `Context::cancelled` returned true.
class SHOAL_API Interrupted : public Error {
 public:
  using Error::Error;
  ErrorKind kind() const override { return ErrorKind::kInterrupted; }
};

/// A worker failed, died or froze.
class SHOAL_API WorkerError : public Error {
 public:
  WorkerError(int rank, const Message& message) : Error(message), rank_(rank) {}
  ErrorKind kind() const override { return ErrorKind::kWorker; }
  int rank() const { return rank_; }

 private:
  int rank_;
};

}  // namespace shoal
