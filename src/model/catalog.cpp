#include "model/catalog.h"

#include "base/checks.h"
#include "base/messages.h"
#include "model/pooling.h"
#include "options/settings.h"
#include "options/table.h"

namespace shoal {
namespace {

/// The terms of each model, in the order in which the option table lists the choices of --model.
constexpr std::array<LogitTerms, 8> kTerms = {{
    {.wide = true},
    {.wide = true, .pairs = true},
    {.tower = make_plain_tower},
    {.tower = make_product_tower},
    {.wide = true, .tower = make_plain_tower},
    {.wide = true, .pairs = true, .tower = make_plain_tower},
    {.tower = make_cross_tower},
    {.tower = make_dot_tower},
}};

LogitTerms logit_terms_of(const std::string& model) { return kTerms.at(choice_index("--model", model)); }

bool has_part(const std::string& model, std::string_view part) {
  const LogitTerms terms = logit_terms_of(model);
  if (part == "wide") return terms.wide;
  if (part == "deep") return terms.tower != nullptr;
  return terms.pairs || terms.tower != nullptr;
}

std::vector<std::string> models_with_part(std::string_view part) {
  std::vector<std::string> models = choices_of("--model");
  std::erase_if(models, [&](const std::string& model) { return !has_part(model, part); });
  return models;
}

/// Throws unless `model` is among the `models` to which `subject` applies.
void require_among(const std::string& model, const std::vector<std::string>& models, std::string_view subject) {
  choice_index("--model", model);
  if (std::ranges::count(models, model) > 0) return;
  throw InputError(format_message("{} does not apply to the model {}, but only to {}.", setting_name(subject), model,
                                  fmt::join(models, ", ")));
}

Pooling pooling_of(const ModelOptions& options) {
  return static_cast<Pooling>(choice_index("--pooling", options.pooling));
}

}  // namespace

LogitTerms logit_terms_of(const ModelOptions& options) {
  LogitTerms terms = logit_terms_of(options.name);
  terms.pairs |= options.wide == "fm";
  return terms;
}

std::vector<std::string> models_that_take(std::string_view flag) {
  const Option* option = find_option(flag);
  if (option != nullptr && !option->model_name.empty()) return {option->model_name};
  if (option != nullptr && !option->model_part.empty()) return models_with_part(option->model_part);
  return choices_of("--model");
}

void require_model_takes(const std::string& model, std::string_view flag) {
  require_among(model, models_that_take(flag), flag);
}

void require_model_takes(const TrainOptions& options) {
  for (const Option& option : option_table()) {
    const bool suits_all = option.model_name.empty() && option.model_part.empty();
    if (!suits_all && !option.has_default_in(options)) require_model_takes(options.model.name, option.flag);
  }
}

void require_part_to_freeze(const std::string& model, const std::string& part) {
  require_among(model, models_with_part(part), "--freeze " + part);
}

void check(const ModelOptions& options) {
  const TrainOptions whole{.model = options};
  require_model_takes(whole);
  check_values(whole);
}

std::size_t embedding_width(const ModelOptions& options) {
  if (!has_part(options.name, "embedding")) return 0;
  // FNN's layers get whole rows of a factorization machine, the linear weight too.
  return static_cast<std::size_t>(options.dim) + (options.name == "fnn" ? 1 : 0);
}

std::string describe(const ModelOptions& options) {
  std::vector<std::string> parts;
  if (has_part(options.name, "embedding")) parts.push_back(fmt::format("embeddings of {}", options.dim));
  if (has_part(options.name, "deep")) parts.push_back(fmt::format("layers of {}", fmt::join(options.hidden, ", ")));
  if (is_regression(options)) parts.emplace_back("regression");
  return fmt::format("{}{}{}", options.name, parts.empty() ? "" : ": ", fmt::join(parts, ", "));
}

std::shared_ptr<const Network> make_network(const ModelOptions& options, const Schema& schema) {
  check(options);
  const std::vector<Field> fields = schema.fields();
  std::shared_ptr<const Network> network = make_click_model(
      logit_terms_of(options), {schema.count(Role::kDense), fields.size(), embedding_width(options)}, options);
  if (schema.count(Role::kMulti) > 0) return with_pooling(network, fields, pooling_of(options));
  if (pooling_of(options) != Pooling::kMean)
    throw InputError(
        format_message("{--pooling} applies to multi-valued columns, but the data has none. Name one with {--multi}."));
  return network;
}

}  // namespace shoal
