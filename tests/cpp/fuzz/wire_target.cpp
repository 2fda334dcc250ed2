#include "data/schema_inference.h"
#include "files/file_source.h"
#include "optim/dense_slice.h"
#include "prepare/encoded_source.h"
#include "prepare/training_data.h"
#include "server/store.h"
#include "targets.h"
#include "train/report_wire.h"

namespace shoal::fuzz {
namespace {

enum Variant : char { kTableRequest, kLayersRequest, kInputs, kRows, kReport, kVariants };

std::vector<std::string> seeds() {
  const auto source = std::make_shared<FileSource>(
      std::vector{put(scratch("wire.csv"), "label,x,id,tags\n1,1,a,p|q\n0,2,a,q\n")}, TextOptions());
  const Schema schema = infer_schema(
      *source, {.preprocess = {{"buckets"}, {"standardize"}, {"vocabulary"}, {"cross", {"id", "x.bucket"}}}});
  Writer inputs;
  schema.write(inputs);
  const Context context;
  const Hosts hosts;
  const PassContext passes(1, context, hosts);
  const TrainingSources sources{*source, nullptr, schema};
  const TrainOptions options{.model = {.knots = 2}};
  preprocess(read_and_split(sources, options, passes), sources, options, passes).preprocessor.write(inputs);
  Writer rows;
  EncodedSource(source, infer_schema(*source, {}), 1, {}).write(rows);
  std::vector all = {seed(kInputs, inputs.bytes()), seed(kRows, rows.bytes()),
                     seed(kReport, pack({.history = {{}}, .validations = {{}}, .resizes = {{}}}))};
  const std::vector<std::uint64_t> keys = {7, 9};
  const std::vector<float> gradients = {1, 2, 3, 4};
  all.push_back(seed(kTableRequest,
                     Writer().put(Request{Operation::kPush}).put(Push()).put_array(keys).put_array(gradients).bytes()));
  all.push_back(
      seed(kLayersRequest,
           Writer().put(Request{Operation::kPush}).put(Push()).put(std::uint64_t{0}).put_array(gradients).bytes()));
  all.push_back(seed(kTableRequest, Writer().put(Request{Operation::kPage}).put(std::uint64_t{0}).bytes()));
  for (const Operation operation : {Operation::kPull, Operation::kPullEarly, Operation::kFind})
    all.push_back(seed(kTableRequest,
                       Writer().put(Request{operation}).put_array(keys).put(Request{Operation::kRefresh}).bytes()));
  return all;
}

/// As a server would, but for writing files.
void serve(bool has_table, Reader& items) {
  const Optimizer sgd({.name = "sgd"}, Optimizer::Part::kSparse);
  Arena arena;
  GrowingTable table(arena, {.width = 2}, sgd);
  std::array<float, 4> layers{};
  const StoreSpec spec =
      has_table ? StoreSpec{Consistency::kAsync, {}, &table} : StoreSpec{Consistency::kAsync, DenseSlice(sgd, layers)};
  const std::unique_ptr<Store> store = Store::make(spec, 0, 1, [] {});
  while (!items.rest().empty()) {
    auto request = items.get<Request>();
    request.worker = 0;
    Writer reply;
    if (request.operation == Operation::kWrite) return;
    if (request.operation != Operation::kPush) {
      store->answer(request, 0, items, reply);
      continue;
    }
    items.get<Push>();
    const Gradients gradients = store->parse(items);
    store->update({&gradients, 1}, {});
  }
}

void use_inputs(Reader& items) {
  const Schema schema = Schema::read(items);
  const Preprocessor preprocessor = Preprocessor::read(schema, items);
  Rows rows(schema.shape());
  rows.resize(2);
  std::fill(rows.dense.begin(), rows.dense.end(), 1.0F);
  std::fill(rows.keys.begin(), rows.keys.end(), 7);
  preprocessor.apply(rows);
}

bool run(unsigned variant, std::string_view input) {
  const std::string aligned(input);
  Reader items(aligned);
  try {
    switch (variant % kVariants) {
      case kInputs:
        use_inputs(items);
        break;
      case kRows:
        EncodedSource(items).vocabulary_sizes();
        break;
      case kReport:
        unpack_report(aligned);
        break;
      default:
        serve(variant % kVariants == kTableRequest, items);
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Target wire_target() { return {"wire", seeds, run}; }

}  // namespace shoal::fuzz
