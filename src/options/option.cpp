#include "options/option.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <type_traits>

#include "base/checks.h"

namespace shoal {
namespace {

Json optimizer_to_json(const OptimizerOptions& options) {
  if (options.name.empty()) return nullptr;
  const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  Json json = {{"name", options.name}, {"lr", or_null(options.lr)}, {"weight_decay", options.weight_decay}};
  if (options.name != "sgd") json["epsilon"] = or_null(options.epsilon);
  if (options.name.ends_with("adagrad")) json["initial_accumulator"] = options.initial_accumulator;
  if (options.name.starts_with("adam")) json.update({{"beta1", options.beta1}, {"beta2", options.beta2}});
  if (options.momentum > 0) json.update({{"momentum", options.momentum}, {"nesterov", options.nesterov}});
  if (options.name == "ftrl") json.update({{"l1", options.l1}, {"l2", options.l2}});
  return json;
}

template <typename T>
Json member_to_json(const T& value, const Option& option) {
  if constexpr (!std::is_same_v<T, typename WithoutOptional<T>::Type>) {
    return value ? member_to_json(*value, option) : Json();
  } else if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
    if (option.choices.empty()) return value;
    const auto index = static_cast<std::size_t>(value);
    require(index < option.choices.size(), option.flag, "one of " + listed(option.choices), "another of its type");
    return option.choices[index];
  } else if constexpr (std::is_same_v<T, char>) {
    return std::string(1, value);
  } else if constexpr (std::is_same_v<T, OptimizerOptions>) {
    return optimizer_to_json(value);
  } else if constexpr (std::is_same_v<T, std::vector<StepOptions>>) {
    Json steps = Json::array();
    for (const StepOptions& step : value) steps.push_back({step.name, step.columns, step.argument});
    return steps;
  } else if constexpr (std::is_same_v<T, std::vector<VectorOptions>>) {
    Json columns = Json::array();
    for (const VectorOptions& vectors : value) columns.push_back(vectors.column);
    return columns;
  } else {
    return value;
  }
}

template <typename T>
T member_from_json(const Json& json, const Option& option) {
  using Plain = typename WithoutOptional<T>::Type;
  if constexpr (!std::is_same_v<T, Plain>) {
    return json.is_null() ? T() : T(member_from_json<Plain>(json, option));
  } else if constexpr (std::is_enum_v<T> || std::is_same_v<T, bool>) {
    if (option.choices.empty()) return static_cast<T>(json.get<bool>());
    return static_cast<T>(require_choice(option.flag, json.get<std::string>(), option.choices));
  } else if constexpr (std::is_same_v<T, char>) {
    return json.get<std::string>()[0];
  } else if constexpr (std::is_same_v<T, OptimizerOptions> || std::is_same_v<T, std::vector<StepOptions>> ||
                       std::is_same_v<T, std::vector<VectorOptions>>) {
    throw std::logic_error(option.path + " cannot be read from stored settings");
  } else {
    return json.get<T>();
  }
}

}  // namespace

Json Option::value_in(const TrainOptions& options) const {
  // The member is only read.
  return std::visit([&](const auto* value) { return member_to_json(*value, *this); },
                    member(const_cast<TrainOptions&>(options)));
}

void Option::set_in(TrainOptions& options, const Json& value) const {
  std::visit([&]<typename T>(T* target) { *target = member_from_json<T>(value, *this); }, member(options));
}

bool Option::has_default_in(const TrainOptions& options) const {
  static const TrainOptions defaults;
  return value_in(options) == value_in(defaults);
}

std::string Option::text_of(MemberPointer pointer) const {
  const Json value = std::visit([&](const auto* each) { return member_to_json(*each, *this); }, pointer);
  if (value.is_boolean()) return "";
  if (value.is_object() && std::holds_alternative<OptimizerOptions*>(pointer))
    return value.at("name").get<std::string>();
  // Null has no items, and a number or a text is its own only item.
  std::vector<std::string> items;
  for (const Json& item : value) {
    items.push_back(item.is_string()         ? item.get<std::string>()
                    : item.is_number_float() ? fmt::format("{}", item.get<double>())
                                             : item.dump());
  }
  return fmt::format("{}", fmt::join(items, ","));
}

}  // namespace shoal
