#include <nlohmann/json.hpp>

#include "base/safetensors.h"
#include "serving/routes.h"
#include "shoal/shoal.h"
#include "targets.h"

namespace shoal::fuzz {
namespace {

/// With `kBytes`, the first line is the header that says how long the JSON is. With `kPath`, the input is the path.
enum Variant : char { kPredict, kRecommend, kInfer, kBytes, kPath, kVariants };

/// A retrieval model with a column of each role, since it answers on all routes.
struct Served {
  static fs::path train_model() {
    TrainOptions options{.data = {put(scratch("chosen.csv"), "user,item,age,tags\na,x,1.5,p|q\nb,y,2.5,q\nb,x,,r\n")}};
    options.model.task = "retrieval";
    options.columns.user = {"user", "age", "tags"};
    options.columns.item = {"item"};
    options.columns.multi = {"tags"};
    options.resources.threads = 1;
    options.loop.max_steps = 1;
    train(options).model.save(scratch("served"));
    return scratch("served");
  }

  ServeOptions options{.max_rows = 100};
  ServerCounters counters;
  ModelWatcher models{train_model(), 1, counters};
  Routes routes{options, models, counters};
};

std::vector<std::string> seeds() {
  const std::string texts = R"({"name":"user","datatype":"BYTES","shape":[2],"data":["a",7]},)"
                            R"({"name":"tags","datatype":"BYTES","shape":[1,2],"data":[["p","q"]]},)"
                            R"({"name":"item","datatype":"INT64","shape":[1],"data":[3]},)";
  const std::string age = R"({"name":"age","datatype":"FP32","shape":[2],)";
  const std::string json = R"({"inputs":[)" + texts + age + R"("parameters":{"binary_data_size":8}}]})";
  return {
      seed(kPredict, R"({"shared":{"user":"a\n","age":1e3,"tags":["p",2]},"rows":[{"item":"x"},{"item":null},)"
                     R"({"item":1,"o":{"p":[{}]}},{},{},{},{},{"item":true}]})"),
      seed(kRecommend, R"({"users":[{"user":"a","age":2,"tags":"p|q"},"b",7],"top":2,"exclude":["x",1]})"),
      seed(kInfer, R"({"id":"1","outputs":[{"name":"prediction"}],"inputs":[)" + texts + age + R"("data":[1.5,2]}]})"),
      seed(kBytes, std::to_string(json.size()) + "\n" + json + std::string(bytes_of<float>(std::vector{1.0F, 2.0F}))),
      seed(kPath, "/v2/models/m/ready")};
}

bool run(unsigned variant, std::string_view input) {
  static Served served;
  constexpr std::array kPaths = {"/predict", "/recommend", "/v2/models/m/infer", "/v2/models/m/infer", ""};
  variant %= kVariants;
  HttpHead head = variant == kPath ? HttpHead{"GET", input} : HttpHead{"POST", kPaths.at(variant)};
  if (variant == kBytes) head.json_length = input.substr(0, input.find('\n'));
  std::string body(input.substr(variant == kBytes ? std::min(head.json_length.size() + 1, input.size()) : 0));
  const std::optional<HttpResponse> refusal = served.routes.screen(head);
  const HttpResponse response = refusal ? *refusal : served.routes.answer(head, body);
  expect(response.status < Status::kFailure, "a request made the server fail");
  expect(std::string_view(response.content_type) != "application/json" || nlohmann::json::accept(response.body),
         "an answer is not JSON");
  return response.status == Status::kOk;
}

}  // namespace

Target request_target() { return {"request", seeds, run}; }

}  // namespace shoal::fuzz
