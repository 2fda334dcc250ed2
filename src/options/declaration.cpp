#include "options/declaration.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/checks.h"

namespace shoal {
namespace {

Option::Constraint number_constraint(const std::string& requirement, const std::function<bool(double)>& holds) {
  return {requirement, [requirement, holds](const Option& option, const Json& value) {
            // A number is its own only item.
            for (const Json& item : value) {
              const double number = item.get<double>();
              require(holds(number), option.flag, requirement,
                      item.is_number_float() ? fmt::format("{}", number) : item.dump());
            }
          }};
}

}  // namespace

Declaration& Declaration::at_least(int least) {
  option_.constraints.push_back(number_constraint(least == 0 ? "0 or more" : fmt::format("at least {}", least),
                                                  [least](double value) { return value >= least; }));
  return *this;
}

Declaration& Declaration::above(int bound) {
  option_.constraints.push_back(
      number_constraint(fmt::format("above {}", bound), [bound](double value) { return value > bound; }));
  return *this;
}

Declaration& Declaration::between(double least, double most) {
  option_.constraints.push_back(
      number_constraint(fmt::format("at least {}", least), [least](double value) { return value >= least; }));
  option_.constraints.push_back(
      number_constraint(fmt::format("at most {}", most), [most](double value) { return value <= most; }));
  return *this;
}

Declaration& Declaration::must_be(const std::string& requirement, bool (*holds)(double)) {
  option_.constraints.push_back(number_constraint(requirement, holds));
  return *this;
}

Declaration& Declaration::character_among(std::string characters) {
  const std::string requirement = fmt::format("\"{}\"", fmt::join(characters, "\" or \""));
  const auto check = [requirement, allowed = std::move(characters)](const Option& option, const Json& value) {
    const auto text = value.get<std::string>();
    require(allowed.find(text) != std::string::npos, option.flag, requirement, in_quotes(text));
  };
  option_.constraints.push_back({requirement, check});
  return *this;
}

Declaration& Declaration::layer_sizes(std::size_t least_layers) {
  static constexpr std::size_t kMostLayers = 64;
  static constexpr int kMostUnits = 65536;
  const auto check = [least_layers](const Option& option, const Json& sizes) {
    require_between("the number of layers in " + Message::option(option.flag), sizes.size(), least_layers, kMostLayers);
    for (const Json& units : sizes)
      require_between("each size in " + Message::option(option.flag), units.get<int>(), 1, kMostUnits);
  };
  option_.constraints.push_back(
      {fmt::format("{} to {} sizes, each from 1 to {}", least_layers, kMostLayers, kMostUnits), check});
  return *this;
}

Declaration& Declaration::for_each_column_between(int least, int most) {
  const auto check = [least, most](const Option& option, const Json& numbers) {
    for (const auto& [column, number] : numbers.items()) {
      require_between(format_message("{} for {}", Message::option(option.flag), in_quotes(column)), number.get<int>(),
                      least, most);
    }
  };
  option_.constraints.push_back({fmt::format("from {} to {} for each column", least, most), check});
  return *this;
}

Declaration& Declaration::one_of(std::vector<std::string> choices) {
  option_.choices = std::move(choices);
  return *this;
}

Declaration& Declaration::several_of(std::vector<std::string> choices) {
  option_.takes_several = true;
  return one_of(std::move(choices));
}

Declaration& Declaration::written_as(Option::Syntax syntax) {
  option_.syntax = syntax;
  return *this;
}

Declaration& Declaration::for_models_with(std::string part) {
  option_.model_part = std::move(part);
  return *this;
}

Declaration& Declaration::for_models(std::vector<std::string> names) {
  option_.model_names = std::move(names);
  return *this;
}

Declaration& Declaration::engine_only() {
  option_.is_engine_only = true;
  return *this;
}

Declaration& Declaration::in_effect_if(bool (*condition)(const TrainOptions&)) {
  option_.is_in_effect = condition;
  return *this;
}

Declaration& Declaration::stored() {
  option_.storage = std::max(option_.storage, Option::Storage::kIfChanged);
  return *this;
}

Declaration& Declaration::stored_always() {
  option_.storage = Option::Storage::kAlways;
  return *this;
}

Declaration& Declaration::fixed_on_resume(std::string key) {
  option_.resume_key = key.empty() ? option_.flag : std::move(key);
  return stored();
}

Declaration& Declaration::compared_between_ranks() {
  option_.is_compared_between_ranks = true;
  return *this;
}

Declaration& Declaration::inherited_by_warm_start() {
  option_.warm_start = Option::WarmStartRule::kInherited;
  return stored();
}

Declaration& Declaration::changes_rows() {
  option_.changes_rows = true;
  return *this;
}

Declaration& Declaration::in_trainer(std::string name) {
  return in_python(Option::PythonOwner::kTrainer, std::move(name));
}

Declaration& Declaration::in_dataset_options(std::string name) {
  return in_python(Option::PythonOwner::kDatasetOptions, std::move(name));
}

Declaration& Declaration::in_scheduler_args() { return in_python(Option::PythonOwner::kSchedulerArgs, ""); }

Declaration& Declaration::in_strategy(std::string name) {
  return in_python(Option::PythonOwner::kStrategy, std::move(name));
}

Declaration& Declaration::in_models(std::string name) {
  option_.warm_start = Option::WarmStartRule::kFixed;
  return fixed_on_resume().in_python(Option::PythonOwner::kModel, std::move(name));
}

Declaration& Declaration::not_in_python() { return in_python(Option::PythonOwner::kNone, ""); }

Declaration& Declaration::called_in_python(std::string phrase) {
  option_.python_phrase = std::move(phrase);
  return *this;
}

Declaration& Declaration::details(std::string markdown) {
  option_.details = std::move(markdown);
  return *this;
}

Declaration& Declaration::in_python(Option::PythonOwner owner, std::string name) {
  option_.python_owner = owner;
  if (!name.empty()) option_.python_name = std::move(name);
  return *this;
}

void TableBuilder::section(Option::Section section, std::string heading) {
  section_ = section;
  heading_ = std::move(heading);
}

Declaration TableBuilder::operator()(std::string_view usage, Member member, std::string help) {
  const std::size_t space = std::min(usage.find(' '), usage.size());
  const std::string flag(usage.substr(0, space));
  // The switch --no-shuffle clears the option named shuffle.
  std::string key = lower(flag.substr(flag.starts_with("--no-") ? 5 : flag.find_first_not_of('-')));
  std::ranges::replace(key, '-', '_');
  return Declaration(
      options_.emplace_back(Option{.path = member.path,
                                   .member = member.find,
                                   .flag = flag,
                                   .value_name = std::string(usage.substr(std::min(space + 1, usage.size()))),
                                   .key = key,
                                   .help = std::move(help),
                                   .section = section_,
                                   .heading = heading_,
                                   .python_name = key}));
}

Declaration TableBuilder::without_flag(Member member, std::string help) {
  const std::string_view path = member.path;
  Declaration declaration = (*this)(path.substr(path.rfind('.') + 1), member, std::move(help));
  options_.back().flag.clear();
  return declaration.not_in_python();
}

}  // namespace shoal
