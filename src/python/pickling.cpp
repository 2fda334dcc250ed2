#include "python/pickling.h"

#include "base/wire.h"

namespace shoal::python {

nb::bytes pack(const EncodedSource& source) {
  Writer message;
  source.write(message);
  return to_bytes(message.bytes());
}

void unpack(EncodedSource& place, const nb::bytes& bytes) {
  Reader message(text_of(bytes));
  new (&place) EncodedSource(message);
}

nb::bytes pack(const PreprocessStage& stage) {
  Writer message;
  stage.write(message);
  return to_bytes(message.bytes());
}

void unpack(PreprocessStage& place, const nb::bytes& bytes) {
  Reader message(text_of(bytes));
  new (&place) PreprocessStage(PreprocessStage::read(message));
}

nb::bytes pack(const ModuleInputs& inputs) {
  Writer message;
  inputs.schema.write(message);
  inputs.preprocessor.write(message);
  for (const Vocabulary& vocabulary : inputs.vocabularies) message.put_array(vocabulary.keys()).put(vocabulary.size());
  return to_bytes(message.bytes());
}

void unpack(ModuleInputs& place, const nb::bytes& bytes) {
  Reader message(text_of(bytes));
  ModuleInputs inputs{.schema = Schema::read(message)};
  inputs.preprocessor = Preprocessor::read(inputs.schema, message);
  while (!message.rest().empty()) {
    const std::span<const std::uint64_t> keys = message.array<std::uint64_t>();
    inputs.vocabularies.emplace_back(keys, message.get<std::size_t>());
  }
  new (&place) ModuleInputs(std::move(inputs));
}

}  // namespace shoal::python
