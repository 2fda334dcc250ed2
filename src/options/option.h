#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "shoal/options.h"

namespace shoal {

using Json = nlohmann::ordered_json;

/// Points to a member of a struct of options, of any type that an option may have.
using MemberPointer =
    std::variant<bool*, int*, std::int64_t*, std::uint64_t*, double*, std::string*, Precision*, std::optional<bool>*,
                 std::optional<char>*, std::optional<int>*, std::optional<std::int64_t>*, std::optional<std::uint64_t>*,
                 std::optional<double>*, std::optional<Strategy>*, std::vector<int>*, std::vector<double>*,
                 std::vector<std::string>*, std::vector<std::vector<std::string>>*, std::vector<StepOptions>*,
                 std::vector<VectorOptions>*, std::map<std::string, int>*, OptimizerOptions*>;

/// Names the type that a `std::optional` holds, and leaves any other type as it is.
template <typename T>
struct WithoutOptional {
  using Type = T;
};
template <typename T>
struct WithoutOptional<std::optional<T>> {
  using Type = T;
};

/// Describes one option of training: where its value lives, how each front end spells it, which values it may have, and
/// what stores and compares it. `table.cpp` declares them all, and `declaration.h` explains each property.
struct Option {
  /// A group of options, which the help and the reference show under one heading.
  enum class Section {
    kGeneral,
    kColumns,
    kFiles,
    kPreprocessing,
    kModel,
    kTable,
    kTraining,
    kOptimizers,
    kValidation,
    kWorkers,
    kStrategy,
    kCheckpoints,
    kStream,
    kLast = kStream,
  };

  /// How users write the value, where the member's type does not tell.
  enum class Syntax {
    kPlain,
    kPath,      ///< A folder or its URL. Python also takes a `Path`.
    kPaths,     ///< Several words on the command line. They are stored without the secrets of URLs.
    kByteSize,  ///< A size such as "512MB".
    kLimit,     ///< A number, or "none" for no limit.
    kWorkers,   ///< A number of workers, or the least and the most.
  };

  /// What takes the option in Python.
  enum class PythonOwner {
    kTrainer,         ///< It is an argument of `NeuralNetTrainer`.
    kModel,           ///< It is an argument of the built-in models.
    kDatasetOptions,  ///< It is a key of `dataset_options`.
    kSchedulerArgs,   ///< It is a key of `scheduler_args`.
    kStrategy,        ///< It is an argument of `HeterogeneousStrategy`.
    kNone,            ///< Python sets it by other means, or not at all.
  };

  /// When the record of a run, or the manifest of a model, holds the option.
  enum class Storage { kNever, kIfChanged, kAlways };

  /// What a warm start does with the earlier model's value.
  enum class WarmStartRule {
    kIgnored,
    kInherited,  ///< The new run takes it, unless the user gives another.
    kFixed,      ///< The new run takes it, and refuses another.
  };

  /// One condition on an option's values.
  struct Constraint {
    std::string requirement;  ///< Completes "must be", for the reference.
    std::function<void(const Option&, const Json& value)> check;
  };

  /// Returns the member's value as it is stored: null if unset, and the name of a choice.
  Json value_in(const TrainOptions& options) const;
  /// Sets the member from what `value_in` returned. Optimizers, steps and vectors cannot be set so.
  void set_in(TrainOptions& options, const Json& value) const;
  bool has_default_in(const TrainOptions& options) const;
  /// Returns a member's value as a user would type it after the flag. It is empty for a switch or an unset member.
  std::string text_of(MemberPointer pointer) const;
  /// Whether the option is a member of `ModelOptions`, which a model stores in its manifest.
  bool is_of_model() const { return path.starts_with("model."); }

  std::string path;                                  ///< The member within `TrainOptions`, such as "tables.cap".
  MemberPointer (*member)(TrainOptions&) = nullptr;  ///< Finds that member.

  std::string flag;        ///< Such as "--table-cap". It is empty if the command lacks the option.
  std::string value_name;  ///< Such as "ROWS". It is empty for a switch.
  std::string key;         ///< The name in stored settings, such as "table_cap".
  std::string help;
  std::string details;  ///< Markdown that the reference adds to `help`.
  Section section = Section::kGeneral;
  std::string heading;  ///< The section's heading in the help.
  Syntax syntax = Syntax::kPlain;

  PythonOwner python_owner = PythonOwner::kTrainer;
  std::string python_name;
  std::string python_phrase;  ///< What Python's messages say in place of `python_name`, if it is not empty.

  std::vector<std::string> choices;
  bool takes_several = false;  ///< The value may be several of the choices, with commas between them.
  std::vector<Constraint> constraints;
  std::string model_part;                ///< Only models with this part take the option. Empty: it needs no part.
  std::vector<std::string> model_names;  ///< Only these models take the option. Empty: any may.
  bool is_engine_only = false;
  bool (*is_in_effect)(const TrainOptions&) = [](const TrainOptions&) { return true; };

  Storage storage = Storage::kNever;
  std::string resume_key;  ///< The name in a checkpoint's identity. Empty: a resumed run may change the option.
  WarmStartRule warm_start = WarmStartRule::kIgnored;
  bool is_compared_between_ranks = false;
  bool changes_rows = false;
};

}  // namespace shoal
