#pragma once

#include <stdexcept>
#include <string>

#include "shoal/export.h"

namespace shoal {

/// The base of every error that Shoal throws. On its own it stands for a failure of the system, such as a
/// full disk.
class SHOAL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option, a data file or a model file is wrong. The message names it.
class SHOAL_API InputError : public Error {
 public:
  using Error::Error;
};

/// A file or folder that was named does not exist.
class SHOAL_API NotFoundError : public InputError {
 public:
  using InputError::InputError;
};

/// The loss or a weight is no longer a finite number.
class SHOAL_API DivergedError : public Error {
 public:
  using Error::Error;
};

/// `Context::cancelled` returned true.
class SHOAL_API Interrupted : public Error {
 public:
  using Error::Error;
};

/// A worker failed, died or froze.
class SHOAL_API WorkerError : public Error {
 public:
  WorkerError(int rank, const std::string& message) : Error(message), rank_(rank) {}
  int rank() const { return rank_; }

 private:
  int rank_;
};

}  // namespace shoal
