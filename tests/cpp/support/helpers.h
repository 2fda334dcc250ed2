#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "base/atomic_files.h"
#include "base/file.h"
#include "base/random.h"
#include "shoal/context.h"
#include "shoal/error.h"

namespace shoal {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

/// A temporary folder that lasts for one test.
class Scratch {
 public:
  Scratch() : staged_(fs::temp_directory_path() / "shoal") { fs::create_directory(staged_.path()); }

  std::string operator/(const std::string& name) const { return staged_.path() / name; }
  std::string write(const std::string& name, std::string_view text) const {
    fs::create_directories(fs::path(*this / name).parent_path());
    std::ofstream(*this / name, std::ios::binary) << text;
    return *this / name;
  }

 private:
  StagedPath staged_;
};

inline std::string contents(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

/// Returns the message of the `E` that `action` throws.
template <typename E = InputError, typename Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const E& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

/// Returns a context that adds its warnings to `warnings`.
inline Context collecting(std::vector<std::string>& warnings) {
  return {.log = [&warnings](Severity severity, std::string_view message) {
    if (severity == Severity::kWarning) warnings.emplace_back(message);
  }};
}

/// Returns random values between -1 and 1.
inline std::vector<float> random_floats(std::size_t count, std::uint64_t seed) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = Random(seed, Stream::kSynth).symmetric(i);
  return values;
}

template <typename Values>
auto as_vector(const Values& values) {
  return std::vector(values.begin(), values.end());
}

}  // namespace shoal
