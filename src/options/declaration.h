#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "options/option.h"

namespace shoal {

/// Sets the properties of one option of the table, with a chain of calls that reads as the option's declaration.
///
/// An option with no property is a flag of `shoal train` and of `shoal tune`, and a keyword argument of
/// `NeuralNetTrainer` with the flag's name. Nothing stores or compares it, which suits only an option that has no
/// effect on the trained model.
class Declaration {
 public:
  explicit Declaration(Option& option) : option_(option) {}

  // The values that the option, or each number of a list, may have. An unset value and the default always pass.

  Declaration& at_least(int least);
  Declaration& above(int bound);
  Declaration& between(double least, double most);
  /// Adds any other condition on a number. `requirement` completes "must be".
  Declaration& must_be(const std::string& requirement, bool (*holds)(double));
  /// Makes the option one of these characters.
  Declaration& character_among(std::string characters);
  /// Makes the option the sizes of at least so many layers.
  Declaration& layer_sizes(std::size_t least_layers);
  /// Bounds the number that the option gives to each of some columns.
  Declaration& for_each_column_between(int least, int most);
  /// Makes the option one of these names. A `bool` or an enumeration holds the position of the name.
  Declaration& one_of(std::vector<std::string> choices);
  /// Makes the option a text of one or more of these names, with commas between them.
  Declaration& several_of(std::vector<std::string> choices);
  Declaration& written_as(Option::Syntax syntax);

  // The runs that take the option. Others refuse any value but the default.

  /// Restricts the option to the models that have the part "wide", "embedding" or "deep".
  Declaration& for_models_with(std::string part);
  Declaration& for_models(std::vector<std::string> names);
  /// Restricts the option to runs in which the engine trains a built-in model, without PyTorch.
  Declaration& engine_only();
  /// Has the option stored and inherited only while `condition` holds.
  Declaration& in_effect_if(bool (*condition)(const TrainOptions&));

  // What stores and compares the option. All ranks of a run must agree on each option that is stored.

  /// Puts the option in the run's record, or in the model's manifest, if it differs from its default. So runs that do
  /// not use a new option store what they stored before it existed.
  Declaration& stored();
  /// Stores the default too. A new option that a resumed run must match cannot be so, as old checkpoints lack it.
  Declaration& stored_always();
  /// Stores the option, and refuses to resume a run with another value. Checkpoints name it by its flag, or by `key`.
  Declaration& fixed_on_resume(std::string key = "");
  /// Has all ranks agree on an option that is not stored.
  Declaration& compared_between_ranks();
  /// Stores the option with the model, for a warm start to take unless the user gives another value.
  Declaration& inherited_by_warm_start();
  /// Says that the prepared rows depend on the option, so that trials of a search that differ in it share no rows.
  Declaration& changes_rows();

  // Python's spelling. An empty `name` is the flag's, with underscores.

  Declaration& in_trainer(std::string name);
  Declaration& in_dataset_options(std::string name = "");
  Declaration& in_scheduler_args();
  Declaration& in_strategy(std::string name = "");
  /// Makes the option an argument of the built-in models. The option is part of what a model is, so neither a resumed
  /// run nor a warm start may change it, unless `inherited_by_warm_start` follows.
  Declaration& in_models(std::string name = "");
  /// Says that no argument of Python's maps straight to the option.
  Declaration& not_in_python();
  /// Gives the words by which Python's messages and the reference refer to the option, in place of its name.
  Declaration& called_in_python(std::string phrase);

  /// Adds Markdown to the option's entry in the reference. Links are relative to `docs`.
  Declaration& details(std::string markdown);

 private:
  Declaration& in_python(Option::PythonOwner owner, std::string name);

  Option& option_;
};

/// Collects the declarations of options, section by section. Calling the builder declares one option.
class TableBuilder {
 public:
  /// A member of `TrainOptions`, as `SHOAL_MEMBER` names it.
  struct Member {
    const char* path;
    MemberPointer (*find)(TrainOptions&);
  };

  /// Begins a section, to which the next options belong.
  void section(Option::Section section, std::string heading);
  /// Declares an option. `usage` is its flag and the name of its value, such as "--table-cap ROWS". The help shows the
  /// member's default by itself, so `help` needs one in brackets only if the member is unset by default.
  Declaration operator()(std::string_view usage, Member member, std::string help);
  /// Declares a member that has no flag, for the front ends to set.
  Declaration without_flag(Member member, std::string help);

  std::vector<Option> take_options() { return std::move(options_); }

 private:
  std::vector<Option> options_;
  Option::Section section_ = Option::Section::kGeneral;
  std::string heading_;
};

}  // namespace shoal

/// Names a member of `TrainOptions`, as in `SHOAL_MEMBER(tables.cap)`.
#define SHOAL_MEMBER(path)                                                       \
  TableBuilder::Member {                                                         \
#path, [](TrainOptions & options) -> MemberPointer { return &options.path; } \
  }
