#include "serving/inference_protocol.h"

#include <charconv>

#include "base/checks.h"
#include "base/json.h"
#include "base/safetensors.h"
#include "files/json_objects.h"
#include "serving/input_tensor.h"
#include "shoal/shoal.h"

namespace shoal {
namespace {

/// Parses the JSON at the start of a body, and leaves the bytes that follow it.
Json take_json(std::string_view& body, std::string_view json_length) {
  std::size_t length = body.size();
  if (!json_length.empty()) {
    length = parse_count(json_length).value_or(SIZE_MAX);
    require(length <= body.size(), kJsonLengthHeader, "a length within the body", in_quotes(json_length));
  }
  const std::string_view text = std::exchange(body, body.substr(length)).substr(0, length);
  // This parser is quick to refuse a text, and limits its depth.
  simdjson::dom::parser checker;
  simdjson::error_code error = checker.allocate(text.size(), ObjectReader::kDeepest);
  if (error == simdjson::SUCCESS) error = checker.parse(text.data(), text.size()).error();
  if (error != simdjson::SUCCESS)
    throw InputError(fmt::format("the body is not one JSON object. {}", simdjson::error_message(error)));
  return parse_json<Json>(text);
}

/// An input with one row, beside others with more, is shared by all.
RowRequest request_of(const std::vector<InputTensor>& inputs, const ScoringCall& call) {
  std::size_t rows = 1;
  for (const InputTensor& input : inputs) {
    if (input.cells.size() != 1 && rows == 1) rows = input.cells.size();
    if (input.cells.size() != 1 && input.cells.size() != rows)
      throw InputError(fmt::format("input {} has {}, but another has {}.", in_quotes(input.name),
                                   counted(input.cells.size(), "row"), rows));
  }
  RowRequest request{.origin = ScoringCall::kOrigin};
  std::vector<const InputTensor*> of_rows;
  for (const InputTensor& input : inputs) {
    if (input.cells.size() == rows) of_rows.push_back(&input);
    if (input.cells.size() != rows)
      call.served.predictor.add_cell(request, true, input.name, input.cells[0], input.has_lists);
  }
  for (std::size_t row = 0; row < rows; ++row, request.end_row()) {
    for (const InputTensor* input : of_rows)
      call.served.predictor.add_cell(request, false, input->name, input->cells[row], input->has_lists);
  }
  return request;
}

/// One output that a request asks for, by its number, and whether it is wanted as bytes.
struct WantedOutput {
  std::size_t number;
  bool as_bytes;
};

std::vector<WantedOutput> wanted_outputs(const Json& request, const std::vector<std::string>& names) {
  const bool as_bytes = request.value(Json::json_pointer("/parameters/binary_data_output"), false);
  std::vector<WantedOutput> wanted;
  for (const Json& output : request.value("outputs", Json::array())) {
    wanted.push_back({require_choice("each output", output.at("name").get<std::string>(), names),
                      output.value(Json::json_pointer("/parameters/binary_data"), as_bytes)});
    if (wanted.size() > names.size()) throw InputError("the request names an output twice.");
  }
  if (!wanted.empty()) return wanted;
  for (std::size_t number = 0; number < names.size(); ++number) wanted.push_back({number, as_bytes});
  return wanted;
}

HttpResponse answer_inference(ScoringCall& call, std::string_view name, const Json& request, std::string_view bytes) {
  std::vector<InputTensor> inputs;
  for (const Json& entry : request.at("inputs")) inputs.push_back(InputTensor::read(entry, bytes, call));
  if (!bytes.empty())
    throw InputError(fmt::format("the body has {} more than its inputs take.", counted(bytes.size(), "byte")));
  const std::vector<std::string>& names = call.served.outputs;
  const std::vector<WantedOutput> wanted = wanted_outputs(request, names);
  const std::vector<float> predictions = call.predict(request_of(inputs, call));

  Json answer = {{"model_name", name}, {"model_version", call.served.version}};
  if (request.contains("id")) answer["id"] = request["id"];
  if (!call.warnings.empty()) answer["parameters"]["warnings"] = fmt::to_string(fmt::join(call.warnings, " "));
  std::string tensors;
  for (const auto [number, as_bytes] : wanted) {
    std::vector<float> values;
    for (std::size_t at = number; at < predictions.size(); at += names.size()) values.push_back(predictions[at]);
    Json& output = answer["outputs"].emplace_back(
        Json{{"name", names[number]}, {"datatype", "FP32"}, {"shape", Json::array({values.size()})}});
    if (!as_bytes) {
      output["data"] = values;
      continue;
    }
    output["parameters"]["binary_data_size"] = values.size() * sizeof(float);
    tensors += bytes_of<float>(values);
  }
  const std::string text = on_one_line(answer);
  if (std::ranges::none_of(wanted, &WantedOutput::as_bytes)) return {.body = text};
  return {Status::kOk, text + tensors, "application/octet-stream", {{kJsonLengthHeader, std::to_string(text.size())}}};
}

}  // namespace

std::string server_metadata() {
  return on_one_line<Json>(
      {{"name", "shoal"}, {"version", version()}, {"extensions", Json::array({"binary_tensor_data"})}});
}

std::string model_metadata(const ServedModel& served, std::string_view name) {
  Json json = {{"name", name}, {"versions", Json::array({served.version})}, {"platform", "shoal"}};
  const RowPredictor& predictor = served.predictor;
  for (std::size_t i = 0; i < predictor.names().size(); ++i) {
    const std::optional<Role> role = predictor.roles()[i];
    json["inputs"].push_back({{"name", predictor.names()[i]},
                              {"datatype", !role || role == Role::kDense ? "FP32" : "BYTES"},
                              {"shape", std::vector<int>(!role || role == Role::kMulti ? 2 : 1, -1)}});
    if (!predictor.is_required(i)) json["inputs"].back()["parameters"]["optional"] = true;
  }
  for (const std::string& output : served.outputs)
    json["outputs"].push_back({{"name", output}, {"datatype", "FP32"}, {"shape", Json::array({-1})}});
  return on_one_line(json);
}

HttpResponse infer(ScoringCall& call, std::string_view name, std::string_view body, std::string_view json_length) {
  try {
    const Json request = take_json(body, json_length);
    return answer_inference(call, name, request, body);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw InputError(
        fmt::format("the body is no inference request: {}.", printable(cause.substr(cause.find(' ') + 1, 200))));
  }
}

}  // namespace shoal
